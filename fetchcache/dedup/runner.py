"""A call to a deduped tool: whether the tool runs, and whether its caller gets a stub."""

import asyncio
import sys
from collections.abc import Callable
from inspect import isawaitable
from typing import Any

from fetchcache.core.events import log
from fetchcache.core.key import CacheKey
from fetchcache.core.singleflight import Flight
from fetchcache.dedup.arguments import CallKeys
from fetchcache.dedup.calls import Call, CallHistory
from fetchcache.dedup.conversations import ToolRun
from fetchcache.dedup.current import recording
from fetchcache.dedup.rules import Tool, output_hash
from fetchcache.dedup.stub import Stub
from fetchcache.dedup.tokens import as_text, count_tokens
from fetchcache.session import Session
from fetchcache.support import clock

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class _Shared:
    """What one run returned. The first waiter to wake takes it; the others get stubs of `call`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.taken = False
        self.call: Call | None = None


class Runner:
    """One decorated tool."""

    def __init__(
        self,
        tool: Tool,
        function: Any,
        keys: CallKeys,
        verify: bool,
        present: Callable[[Stub], Any] | None,
    ) -> None:
        self._tool = tool
        self._function = function
        self._keys = keys
        self._verify = verify
        self._present = present
        self._warned = False

    def call(self, args: Arguments, kwargs: Keywords, force: bool) -> Any:
        """For a plain `def`."""
        if (where := recording()) is None:
            return self._function(*args, **kwargs)
        session, history = where
        window = self._tool.window_in(history)
        key = window and self._keys.of(args, kwargs)
        if key and not (force or self._verify) and (stub := self._repeat(history, key, window)):
            return self._shown(stub)
        with ToolRun(session.conversations):
            output = self._function(*args, **kwargs)
        return self._answer(history, key, output, force) if key else output

    async def acall(self, args: Arguments, kwargs: Keywords, force: bool) -> Any:
        """For an `async def`."""
        if (where := recording()) is None:
            return await self._function(*args, **kwargs)
        session, history = where
        window = self._tool.window_in(history)
        key = window and self._keys.of(args, kwargs)
        if key and not (force or self._verify):
            if stub := self._repeat(history, key, window):
                return stub if self._present is None else self._present(stub)
            return await self._run_once(session, history, key, args, kwargs)
        with ToolRun(session.conversations):
            output = await self._function(*args, **kwargs)
        return self._answer(history, key, output, force) if key else output

    def _repeat(self, history: CallHistory, key: str, window: float) -> Stub | None:
        history.lock.acquire()  # `with` takes twice as long, which shows in the cost of a stub
        try:
            original = self._tool.original(history, key, window)
            return None if original is None else self._tool.record_stub(history, key, original)
        finally:
            history.lock.release()

    def _shown(self, stub: Stub) -> Any:
        return stub if self._present is None else self._present(stub)

    def _answer(self, history: CallHistory, key: str, output: Any, force: bool) -> Any:
        """Record what the tool has returned, and give that or, if it is unchanged, a stub."""
        if isawaitable(output):
            self._warn("it returns an awaitable. Make it an `async def` that awaits it")
            return output
        if self._verify and self._has_artifact(output):
            return self._compared(history, key, output[0], force), output[1]
        return self._compared(history, key, output, force)

    def _compared(self, history: CallHistory, key: str, output: Any, force: bool) -> Any:
        if not self._recordable(output):
            return output
        text, digest = as_text(output), ""
        if self._verify and not (digest := output_hash(output, text)):
            kind = type(output).__name__
            self._warn(
                f"its {kind} can't be compared with an earlier one. Return text or plain data"
            )
        with history.lock:
            original = self._tool.original(history, key, self._tool.window_in(history), digest)
            if original is not None and not force:
                answer = self._shown(self._tool.stub_for(original, clock.wall())[0])
                shorter = self._tool.is_no_longer(answer, output, original.tokens)
                if shorter and self._tool.record_stub(history, key, original):
                    return answer
            self._tool.record_full(history, key, count_tokens(text, self._tool.tokenizer), digest)
        return output

    def _has_artifact(self, output: Any) -> bool:
        """LangChain takes a pair for the model's content and an artifact for the program."""
        if self._present is not None or type(output) is not tuple or len(output) != 2:
            return False
        config = sys.modules.get("langchain_core.runnables.config")
        running = getattr(config, "var_child_runnable_config", None)
        return running is not None and running.get() is not None

    def _recordable(self, output: Any) -> bool:
        if not self._verify and self._has_artifact(output):
            self._warn("a call that is skipped has no artifact. Leave verify on, or pass stub=")
            return False
        return not _is_failure(output)

    def _warn(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("@deduped saves nothing on %s: %s.", self._tool.name, why)

    async def _run_once(
        self, session: Session, history: CallHistory, key: str, args: Arguments, kwargs: Keywords
    ) -> Any:
        """Without `verify`, identical calls that overlap share one run."""
        table, place = session.tool_flights.here(), CacheKey(history, key)
        flight = table.find(place) or table.start(place, (session, args, kwargs), self._work)
        shared: _Shared = await flight.wait()
        # No await from here to the return, so what is recorded is what a live caller gets.
        with history.lock:
            if not shared.taken:
                shared.taken = flight.void = True
                if self._recordable(shared.value):
                    cost = count_tokens(shared.value, self._tool.tokenizer)
                    shared.call = self._tool.record_full(history, key, cost)
                return shared.value
            stub = shared.call and self._tool.record_stub(history, key, shared.call, counts=False)
        return self._shown(stub) if stub else await self.acall(args, kwargs, force=True)

    async def _work(self, flight: Flight) -> _Shared:
        session, args, kwargs = flight.loader
        with ToolRun(session.conversations):
            shared = _Shared(await self._function(*args, **kwargs))
        # Stay listed until a waiter has woken and recorded the call. A newcomer in between
        # would find neither a flight nor a record, and run the tool again.
        flight.announce(shared)
        await asyncio.sleep(0)
        return shared


def _is_failure(output: Any) -> bool:
    """MCP's results report a failure with a flag, which a stub would lose."""
    return getattr(output, "is_error", False) is True
