"""`@deduped`: runs a tool once, and answers repeats with a stub."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import update_wrapper
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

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
    _fc_session = _fc_recording_session()
    if _fc_session is None or not (_fc_window := _fc_tool.window_in(_fc_session._history)):
        return await _fc_function(*{args}, **{kwargs})
    _fc_values = {values}
    if {skip}:
        return await _fc_function(*{args}, **{kwargs})
    try:
        _fc_key = _fc_call_key(_fc_tool.name, _fc_names, {instance}_fc_values)
    except _fc_TypeError as _fc_error:
        raise _fc_self.needs_key(_fc_error) from None
    if not ({force} or _fc_self.verify):
        _fc_call = _fc_tool.original(_fc_session._history, _fc_key, _fc_window)
        if _fc_stub := _fc_call and _fc_tool.record_stub(_fc_session._history, _fc_key, _fc_call):
            return _fc_stub if _fc_self.present is None else _fc_self.present(_fc_stub)
    return await _fc_self.run(_fc_session, _fc_key, {args}, {kwargs}, {force})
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
        signature = _resolved(function, signatures.signature_of("deduped", function))
        if force_param in signature.parameters:
            raise TypeError(
                f"{tool} has a parameter of its own named {force_param!r}: give @deduped"
                " another name for its keyword with force_param="
            )
        return _wrapper(_Runner(rules, function, verify, stub), signature, key, force_param)

    return decorate


def _wrapper(
    runner: _Runner, signature: Signature, key: Callable[..., object] | None, force: str
) -> Any:
    function = runner.function
    names = list(signature.parameters)
    instance = ""
    if names and (names[0] in ("self", "cls") and signatures.is_method(function)):
        instance = f"(_fc_identity({names.pop(0)}),) + "
    elif hasattr(function, "__self__"):
        instance = "(_fc_identity(_fc_function.__self__),) + "
    values = f"_fc_key_of({signatures.key_arguments(key, signature)})" if key else ", ".join(names)
    args, kwargs = signatures.packed(signature)
    body = _CALL.format(
        args=args,
        kwargs=kwargs,
        force=force,
        instance=instance,
        values=f"({values},)" if values else "()",
        skip="_fc_values[0] is None" if key else "False",
    )
    keyword = Parameter(force, Parameter.KEYWORD_ONLY, default=False, annotation=bool)
    parameters = sorted([*signature.parameters.values(), keyword], key=lambda p: p.kind)
    signature = signature.replace(parameters=parameters)
    scope = {
        "TypeError": TypeError,
        "call_key": call_key,
        "function": function,
        "identity": identity,
        "names": "key" if key else ",".join(names),
        "key_of": key,
        "recording_session": recording_session,
        "self": runner,
        "tool": runner.tool,
    }
    wrapper: Any = update_wrapper(signatures.build(signature, body, scope), function)
    # Schema generators read one or the other, and neither can see the function's globals.
    wrapper.__signature__ = signature
    annotations = {p.name: p.annotation for p in parameters}
    annotations["return"] = signature.return_annotation
    wrapper.__annotations__ = {n: a for n, a in annotations.items() if a is not Parameter.empty}
    wrapper._fetchcache_force = force
    return wrapper


def _resolved(function: Any, signature: Signature) -> Signature:
    """`signature` with string annotations evaluated, each one that can be."""

    def resolve(annotation: Any) -> Any:
        with suppress(Exception):  # a name that exists only for the type checker
            return signatures.resolve(annotation, function, include_extras=True)
        return annotation

    return signature.replace(
        parameters=[
            p.replace(annotation=resolve(p.annotation)) for p in signature.parameters.values()
        ],
        return_annotation=resolve(signature.return_annotation),
    )


class _Output:
    """What a tool returned. The first waiter to wake takes it; the others get stubs of `call`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.taken = False
        self.call: Call | None = None


class _Runner:
    def __init__(
        self,
        tool: Tool,
        function: Any,
        verify: bool,
        present: Callable[[Stub], Any] | None,
    ) -> None:
        self.tool = tool
        self.function = function
        self.verify = verify
        self.present = present

    def needs_key(self, error: TypeError) -> TypeError:
        return TypeError(
            f"can't tell repeats of {self.tool.name}: {error}. Pass key= to @deduped, to say"
            " which arguments identify a call."
        )

    def _unchanged(self, history: CallHistory, key: str, output: str) -> Stub | None:
        original = self.tool.original(history, key, self.tool.window_in(history), output)
        return None if original is None else self.tool.record_stub(history, key, original)

    async def run(
        self, session: Session, key: str, args: tuple[Any, ...], kwargs: dict[str, Any], force: bool
    ) -> Any:
        table, history = session._cache.flights.here(), session._history
        shared = not (force or self.verify)
        flight = table.find(Tool, key) if shared else None
        if flight is None:
            flight = table.start(Tool, key, self, (args, kwargs), self._work, listed=shared)
        seat = flight.join()
        try:
            output: _Output = await seat
        except asyncio.CancelledError:
            flight.leave(seat)
            raise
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
        args, kwargs = flight.args
        output = _Output(await self.function(*args, **kwargs))
        # Stay listed until a waiter has woken and recorded the call. A newcomer in between
        # would find neither a flight nor a record, and run the tool again.
        flight.announce(output)
        await asyncio.sleep(0)
        return output
