"""`@deduped`: runs a tool once, and answers repeats with a stub."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from functools import update_wrapper
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from fetchcache.core.key import CacheKey
from fetchcache.core.singleflight import Flight
from fetchcache.dedup.calls import Call, CallHistory
from fetchcache.dedup.current import recording_session
from fetchcache.dedup.rules import Tool, output_hash
from fetchcache.dedup.stub import Stub
from fetchcache.dedup.tokens import Tokenizer, count_tokens
from fetchcache.keys.call import call_key
from fetchcache.session import Session
from fetchcache.support import clock, options, signatures
from fetchcache.support.identity import identity

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")

_CALL = """
    return await _fc_call({args}, {kwargs}, {force})
"""
_IDENTIFY = """
    return {values}
"""


class DedupedFunction(Protocol[P, R_co]):
    """What `@deduped` returns. Typing can't add a keyword, so a forced call isn't checked."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R_co]: ...
    @overload
    def __call__(self, *args: Any, force: bool, **kwargs: Any) -> Coroutine[Any, Any, R_co]: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: DedupedFunction[Concatenate[S, Q], R], instance: S, owner: type | None = None, /
    ) -> DedupedFunction[Q, R]: ...


class _Decorator(Protocol[R_co]):
    """What `deduped(...)` returns, for the type checker."""

    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> DedupedFunction[P, R | R_co]: ...


@overload
def deduped(
    tool: str,
    *,
    key: Callable[..., object] | None = None,
    window: clock.Duration | None = None,
    verify: bool = False,
    max_stubs: int = 5,
    stub: None = None,
    tokens: Tokenizer | None = None,
    force_param: str = "force",
) -> _Decorator[Stub]: ...
@overload
def deduped(
    tool: str,
    *,
    key: Callable[..., object] | None = None,
    window: clock.Duration | None = None,
    verify: bool = False,
    max_stubs: int = 5,
    stub: Callable[[Stub], S],
    tokens: Tokenizer | None = None,
    force_param: str = "force",
) -> _Decorator[S]: ...
def deduped(
    tool: str,
    *,
    key: Callable[..., object] | None = None,
    window: clock.Duration | None = None,
    verify: bool = False,
    max_stubs: int = 5,
    stub: Callable[[Stub], S] | None = None,
    tokens: Tokenizer | None = None,
    force_param: str = "force",
) -> _Decorator[Any]:
    """Answer a repeat of a call, within `window`, with a `Stub` in place of its output.

    The function gains a keyword, `force=False`, that gets the output again. With `verify` the
    tool always runs, and only unchanged output is stubbed. `key` takes the function's arguments
    and returns what identifies the call. `stub` maps a `Stub` to the tool's own return type.
    """
    if callable(tool):
        raise TypeError("deduped needs the tool's name: write @deduped(tool='read')")
    options.plain_functions(key=key, stub=stub, tokens=tokens)
    if not options.text("force_param", force_param).isidentifier() or iskeyword(force_param):
        raise ValueError(f"force_param must be a parameter name, not {force_param!r}")
    rules = Tool(tool, window, max_stubs, tokens, f"pass {force_param}=true to repeat")

    def decorate(function: Any) -> Any:
        signature = signatures.signature_of("deduped", function)
        if force_param in signature.parameters:
            raise TypeError(
                f"{tool} has a parameter of its own named {force_param!r}: give @deduped"
                " another name for its keyword with force_param="
            )
        return _wrapper(_Runner(rules, function, signature, key, verify, stub), force_param)

    return decorate


def _wrapper(runner: _Runner, force: str) -> Any:
    args, kwargs = signatures.packed(runner.signature)
    keyword = Parameter(force, Parameter.KEYWORD_ONLY, default=False, annotation=bool)
    parameters = sorted([*runner.signature.parameters.values(), keyword], key=lambda p: p.kind)
    signature = runner.signature.replace(parameters=parameters)
    body = _CALL.format(args=args, kwargs=kwargs, force=force)
    wrapper: Any = signatures.build(signature, body, {"call": runner.call})
    update_wrapper(wrapper, runner.function)
    signatures.declare(wrapper, runner.function, signature)
    wrapper.fetchcache_force_param = force
    return wrapper


class _Output:
    """What a tool returned. The first waiter to wake takes it; the others get stubs of `call`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.taken = False
        self.call: Call | None = None


class _Runner:
    """One decorated tool: it decides between running the tool and a stub."""

    def __init__(
        self,
        tool: Tool,
        function: Any,
        signature: Signature,
        key: Callable[..., object] | None,
        verify: bool,
        present: Callable[[Stub], Any] | None,
    ) -> None:
        self.tool = tool
        self.function = function
        self.signature = signature
        self.verify = verify
        self.present = present
        names = list(signature.parameters)
        self._takes_self = names[:1] in (["self"], ["cls"]) and signatures.is_method(function)
        names = names[self._takes_self :]
        self._has_key = key is not None
        self._names = "key" if key else ",".join(names)
        values = [f"_fc_key_of({signatures.key_arguments(key, signature)})"] if key else names
        body = _IDENTIFY.format(values=f"({''.join(f'{value}, ' for value in values)})")
        self._values_of = signatures.build(signature, body, {"key_of": key}, "def")

    def _call_key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """None if the call must always run."""
        values = self._values_of(*args, **kwargs)
        if self._has_key and values[0] is None:
            return None
        if self._takes_self or hasattr(self.function, "__self__"):
            values = (identity(args[0] if self._takes_self else self.function.__self__), *values)
        try:
            return call_key(self.tool.name, self._names, values)
        except TypeError as error:
            raise TypeError(
                f"can't tell repeats of {self.tool.name}: {error}. Pass key= to @deduped, to say"
                " which arguments identify a call."
            ) from None

    async def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], force: bool) -> Any:
        session = recording_session()
        if session is None:
            return await self.function(*args, **kwargs)
        history = session.conversations.current()
        window = self.tool.window_in(history)
        if not window or (key := self._call_key(args, kwargs)) is None:
            return await self.function(*args, **kwargs)
        if not (force or self.verify):
            call = self.tool.original(history, key, window)
            if stub := call and self.tool.record_stub(history, key, call):
                return stub if self.present is None else self.present(stub)
        return await self.run(session, key, args, kwargs, force)

    def _unchanged(self, history: CallHistory, key: str, output: str) -> Stub | None:
        original = self.tool.original(history, key, self.tool.window_in(history), output)
        return None if original is None else self.tool.record_stub(history, key, original)

    async def run(
        self, session: Session, key: str, args: tuple[Any, ...], kwargs: dict[str, Any], force: bool
    ) -> Any:
        table, history = session.tool_flights.here(), session.conversations.current()
        shared, place = not (force or self.verify), CacheKey(history, key)
        flight = table.find(place) if shared else None
        if flight is None:
            flight = table.start(place, (args, kwargs), self._work, listed=shared)
        output: _Output = await flight.wait()
        # No await from here to the return, so what is recorded is what a live caller gets.
        if output.taken:
            call = output.call
            stub = self.tool.record_stub(history, key, call, counts=False) if call else None
            if stub is None:
                return await self.run(session, key, args, kwargs, force=True)
        else:
            output.taken = flight.void = True
            digest = output_hash(output.value) if self.verify else ""
            stub = self._unchanged(history, key, digest) if self.verify and not force else None
            if stub is None:
                cost = count_tokens(output.value, self.tool.tokenizer)
                output.call = self.tool.record_full(history, key, cost, digest)
                return output.value
        return stub if self.present is None else self.present(stub)

    async def _work(self, flight: Flight) -> _Output:
        args, kwargs = flight.loader
        output = _Output(await self.function(*args, **kwargs))
        # Stay listed until a waiter has woken and recorded the call. A newcomer in between
        # would find neither a flight nor a record, and run the tool again.
        flight.announce(output)
        await asyncio.sleep(0)
        return output
