"""The soak's calls, and what each may rightly be answered with."""

import asyncio
import random
import time
from collections import Counter, OrderedDict
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from fetchcache import StoreError, Stub, cached_artifact, cached_batch, deduped, retrying

USERS = (None, None, "ann", "bob")
TTL, SHORT_TTL = 20.0, 1.0
_CLOCK_SLACK = 0.05  # a store's clock counts in milliseconds, and is read a round trip away
_SERIALS_KEPT = 50_000
_RETRY = retrying(max_wait=0.05)
_EXPECTED = (aiohttp.ClientError, TimeoutError)


@dataclass
class Account:
    """A client that logs in as one user after another, on one cookie."""

    client: aiohttp.ClientSession
    user: str | None = None  # None while that isn't known for sure
    logins: int = 0
    pending: int = 0


async def text(client, method, url, user=None, **options):
    headers = {"Authorization": user} if user else {}
    async with client.request(method, url, headers=headers, raise_for_status=True, **options) as it:
        return await it.text()


class Callers:
    def __init__(self, sites, plain, wrapped, accounts, distinct):
        self.site, self.limited = sites
        self.plain, self.wrapped, self.distinct = plain, wrapped, distinct
        self.accounts = [Account(client) for client in accounts]
        self.rng = random.Random(5)
        self.outcomes = Counter()
        self.first_seen = OrderedDict()  # when each answer, by its serial, first reached anyone
        self.written = {}  # the version that the last finished write gave each entry
        self.received = set()  # hashes of the tool calls whose full output reached a caller

        async def page(name, user) -> list[str]:
            return [await text(plain, "GET", f"{self.site}/{name}", user)]

        async def pages(names, user) -> dict[str, list[str]]:
            async with plain.get(
                f"{self.site}/batch",
                params={"id": names},
                headers={"Authorization": user} if user else {},
                raise_for_status=True,
            ) as response:
                return {name: [it] for name, it in (await response.json()).items()}

        shared = {"key": lambda name, user: (name, user), "namespace": "soak", "retry": _RETRY}
        self.fetch = cached_artifact(**shared)(page)
        self.fetch_recent = cached_artifact(**shared, ttl=SHORT_TTL)(page)
        self.fetch_many = cached_batch(**shared, over="names", max_size=50)(pages)
        self.tool = deduped("read")(self.fetch)
        self.kinds, self.weights = zip(
            (self.by_function, 25), (self.by_strict_function, 8), (self.by_batch, 8),
            (self.by_tool, 20), (self.by_client, 30), (self.rate_limited, 1), (self.me, 6),
            (self.login, 0.2), (self.put, 0.8), (self.put_and_invalidate, 0.8), (self.refresh, 0.2),
            strict=True,
        )  # fmt: skip

    def name(self):
        """Half of the calls go to a few hot pages, and half to far more pages than fit."""
        return str(self.rng.randrange(self.rng.choice((200, self.distinct))))

    def expect(self, name, user, entry, ttl=TTL):
        """What checks the answer to a call that starts now."""
        started, least = time.monotonic(), self.written.get(entry, 0)

        def check(answer):
            its_name, its_user, version, serial, _ = answer.split(" ")
            age = started - self.first_seen.setdefault(serial, time.monotonic())
            if len(self.first_seen) > _SERIALS_KEPT:
                self.first_seen.popitem(last=False)
            if (its_name, its_user, len(answer)) != (name, str(user), 2000):
                self.outcomes["wrong"] += 1
            elif int(version) < least or age > ttl + _CLOCK_SLACK:
                self.outcomes["too old"] += 1
            else:
                self.outcomes["right"] += 1

        return check

    async def by_function(self, name, user):
        check = self.expect(name, user, (name, user))
        check((await self.fetch(name, user)).pop())  # which would spoil it, if it were shared

    async def by_strict_function(self, name, user):
        check = self.expect(name, user, (name, user), SHORT_TTL)
        check((await self.fetch_recent(name, user)).pop())

    async def refresh(self, name, user):
        check = self.expect(name, user, (name, user), 0)
        check((await self.fetch.refresh(name, user)).pop())

    async def by_batch(self, name, user):
        names = {name, self.name(), self.name()}
        checks = {it: self.expect(it, user, (it, user)) for it in names}
        found = await self.fetch_many(sorted(names), user)
        for it, check in checks.items():
            check(found[it].pop())

    async def by_tool(self, name, user):
        check = self.expect(name, user, (name, user))
        result = await self.tool(name, user)
        if isinstance(result, Stub):
            self.outcomes["stub" if hash((name, user)) in self.received else "wrong"] += 1
        else:
            self.received.add(hash((name, user)))
            check(result.pop())

    async def by_client(self, name, user):
        check = self.expect(name, user, name)
        url = f"{self.site}/{name}?utm_id={self.rng.randrange(3)}"
        check(await text(self.wrapped, "GET", url, user))

    async def rate_limited(self, name, user):
        check = self.expect(name, user, None)
        check(await text(self.wrapped, "GET", f"{self.limited}/{name}", user))

    async def put(self, name, user):
        version = int((await text(self.wrapped, "PUT", f"{self.site}/{name}")).split()[2])
        self.written[name] = max(version, self.written.get(name, 0))

    async def put_and_invalidate(self, name, user):
        version = int((await text(self.plain, "PUT", f"{self.site}/{name}")).split()[2])
        with suppress(StoreError):  # it has acted here all the same, and is queued
            await self.fetch.invalidate(name, user)
        self.written[name, user] = max(version, self.written.get((name, user), 0))

    async def login(self, name, user):
        account, user = self.rng.choice(self.accounts), f"user{name}"
        if not account.pending:
            account.user, account.logins, account.pending = None, account.logins + 1, 1
            # Not cancelled with its caller: a login that lands at an unknown time can't be checked.
            await asyncio.shield(self._log_in(account, user))

    async def _log_in(self, account, user):
        with suppress(*_EXPECTED):
            await text(account.client, "POST", f"{self.site}/login", params={"user": user})
            account.user = user
        account.pending = 0

    async def me(self, name, user):
        account = self.rng.choice(self.accounts)
        logins, user, check = account.logins, account.user, self.expect("me", account.user, None)
        answer = await text(account.client, "GET", f"{self.site}/me")
        if user is not None and account.logins == logins:
            check(answer)

    async def one_call(self):
        """Some calls are cancelled, and some time out."""
        (kind,), roll = self.rng.choices(self.kinds, self.weights), self.rng.random()
        arguments = self.name(), self.rng.choice(USERS)
        try:
            if roll < 0.03:
                task = asyncio.create_task(kind(*arguments))
                await asyncio.sleep(self.rng.random() / 100)
                self.outcomes["cancelled"] += task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
            else:
                async with asyncio.timeout(self.rng.random() / 20 if roll < 0.06 else None):
                    await kind(*arguments)
        except _EXPECTED:
            self.outcomes["failed"] += 1
