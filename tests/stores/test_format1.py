"""What 0.1.0 stored answers with no request. Nothing listens on the samples' port."""

import base64
import json
import shutil
from datetime import UTC, datetime

import aiohttp
import pytest
from redis import Redis, RedisCluster

from fetchcache import Session
from fetchcache.http import wrap
from tests import format1, servers
from tests.helpers import needs_redis
from tests.stores.helpers import always_read_ahead

WRITTEN_AT = 1_798_913_843.0


def restore(client):
    for line in (format1.DATA / "every-kind-v1.redis.jsonl").read_text().splitlines():
        key, life, payload = json.loads(line)
        client.restore(key, life, base64.b64decode(payload))


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def sample(request, tmp_path, monkeypatch):
    monkeypatch.setattr("fetchcache.support.clock.wall", lambda: WRITTEN_AT + 10)
    if request.param == "sqlite":
        yield f"sqlite:///{shutil.copy(format1.DATA / 'every-kind-v1.db', tmp_path)}"
        return
    needs_redis()
    if request.param == "redis":
        with servers.redis() as (port, _), Redis("127.0.0.1", port) as client:
            restore(client)
            yield f"redis://127.0.0.1:{port}"
    else:
        with servers.redis_cluster() as port, RedisCluster("127.0.0.1", port) as client:
            restore(client)
            yield f"redis+cluster://127.0.0.1:{port}"


async def test_every_kind_of_entry_answers(sample):
    found, stats = await format1.read_everything(sample)
    document = found.pop("document")
    assert found == {
        "own": ["one", "two"],
        "named": format1.Paper("Kelp", (3, 9)),
        "put": ({"a": (1, b"2")}, 3),
        "/page": (200, "page"),
        "/moved": (301, 200, "page"),
        "/missing": (404, "missing"),
        "/chunked": (200, "in pieces"),
        "by the origin": (200, "fresh"),
    }
    assert (document.url, document.title) == (f"{format1.SITE}/article", "Kelp")
    assert document.text == format1.SENTENCE
    assert document.fetched_at < datetime.fromtimestamp(WRITTEN_AT, UTC)  # not extracted again
    assert (format1.ran, stats.misses, stats.store_errors) == ([], 0, 0)


async def test_responses_answer_during_a_run_of_hits(sample):
    plain = aiohttp.ClientSession(headers=format1.HEADERS)
    async with Session("sample", store=sample, ttl=format1.TTL) as session, wrap(plain) as client:
        always_read_ahead(session)
        found = [await format1.page(client, path) for path in ("/page", "/page", "/chunked")]
    assert (found[1:], session.stats.misses) == ([(200, "page"), (200, "in pieces")], 0)


def test_a_run_of_get_resumes(sample):
    lines = format1.run_get(sample)
    assert [(line["cache"], line["status"], line["text"]) for line in lines] == [
        ("hit", 200, format1.SENTENCE),
        ("hit", 200, "page"),
    ]
