import pytest

from fetchcache.hosts.gate import Gate
from tests.helpers import until


@pytest.fixture
async def gate(session):
    """The session's gate, which must end with nobody waiting and nothing held."""
    gate = session.part(Gate)
    yield gate
    await until(lambda: not any(host.is_busy() for host in gate.hosts.values()), 2)
    for host in gate.hosts.values():
        lines = [host.line, host.retries.line, *(lane.line for lane in host.lanes.values())]
        assert not any(line.turns for line in lines)
