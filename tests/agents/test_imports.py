from tests.helpers import python


def test_importing_the_hooks_loads_no_framework():
    loaded = python("-c", "from fetchcache.agents import *; import sys; print(*sys.modules)")
    assert not {"agents", "langchain", "pydantic_ai", "pydantic"} & set(loaded.split())
