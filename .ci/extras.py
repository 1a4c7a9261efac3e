"""Uses one extra, in an environment that has no other: python extras.py EXTRA CHECKOUT."""

import asyncio
import runpy
import sys

from fetchcache import Session

extra, checkout = sys.argv[1:]


async def round_trip(**options):
    async with Session("extras", ttl=60, **options) as session:
        await session.put("key", (1, b"two"))
        assert (await session.get("key")).value == (1, b"two")
        assert session.stats.store_errors == 0


if extra == "documents":
    runpy.run_path("examples/research.py", run_name="__main__")
elif extra == "otel":
    from fetchcache.otel import metrics_hook

    asyncio.run(round_trip(on_event=metrics_hook()))
elif extra == "sqlite":
    asyncio.run(round_trip(store="sqlite:///extras.db", max_bytes=0))
else:
    with runpy.run_path(f"{checkout}/tests/servers.py")["redis"]() as (port, _):
        asyncio.run(round_trip(store=f"redis://127.0.0.1:{port}", max_bytes=0))
print(f"{extra} works alone")
