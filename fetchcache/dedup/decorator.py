"""`@deduped`: answers a repeated tool call with a stub."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from functools import update_wrapper
from keyword import iskeyword
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from fetchcache.dedup import schema
from fetchcache.dedup.arguments import CallKeys
from fetchcache.dedup.rules import Tool
from fetchcache.dedup.runner import Runner
from fetchcache.dedup.stub import Stub
from fetchcache.dedup.tokens import Tokenizer
from fetchcache.support import clock, options, signatures

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")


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


class DedupedPlainFunction(Protocol[P, R_co]):
    """What `@deduped` returns for a plain `def`."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, force: bool, **kwargs: Any) -> R_co: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: DedupedPlainFunction[Concatenate[S, Q], R], instance: S, owner: type | None = None, /
    ) -> DedupedPlainFunction[Q, R]: ...


class _Decorator(Protocol[R_co]):
    """What `deduped(...)` returns, for the type checker."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> DedupedFunction[P, R | R_co]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> DedupedPlainFunction[P, R | R_co]: ...


@overload
def deduped(
    tool: str,
    *,
    key: Callable[..., object] | None = None,
    window: clock.Duration | None = None,
    verify: bool = True,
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
    verify: bool = True,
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
    verify: bool = True,
    max_stubs: int = 5,
    stub: Callable[[Stub], S] | None = None,
    tokens: Tokenizer | None = None,
    force_param: str = "force",
) -> _Decorator[Any]:
    """Answer a repeat of a call, within `window`, with a `Stub` in place of its output.

    The tool runs, and only unchanged output is stubbed. With `verify=False` a repeat doesn't run
    it, which is right only for a pure tool. The function gains a keyword, `force=False`, that gets
    the output again. `key` takes the function's arguments and returns what identifies the call.
    `stub` maps a `Stub` to the tool's own return type.
    """
    if callable(tool):
        raise TypeError("deduped needs the tool's name: write @deduped(tool='read')")
    options.plain_functions(key=key, stub=stub, tokens=tokens)
    if not options.text("force_param", force_param).isidentifier() or iskeyword(force_param):
        raise ValueError(f"force_param must be a parameter name, not {force_param!r}")
    if not isinstance(verify, bool):
        raise TypeError(f"verify must be True or False, not {verify!r}")
    rules = Tool(tool, window, max_stubs, tokens, f"pass {force_param}=true to repeat")

    def decorate(function: Any) -> Any:
        signature = signatures.resolved(function, _signature_of(function))
        if force_param in signature.parameters:
            raise TypeError(
                f"{tool} has a parameter of its own named {force_param!r}: give @deduped"
                " another name for its keyword with force_param="
            )
        present = stub or schema.as_mcp_result(tool, signature.return_annotation)
        runner = Runner(rules, function, CallKeys(tool, function, signature, key), verify, present)
        shown = signature if present else schema.admitting_stub(signature, verify)
        return _wrapper(function, runner, shown, force_param)

    return decorate


def _signature_of(function: Any) -> inspect.Signature:
    name = getattr(function, "__qualname__", type(function).__name__)
    if isinstance(function, staticmethod | classmethod):
        raise TypeError(f"put @{type(function).__name__} above @deduped, not below it")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"@deduped can't wrap the generator {name}: its items can be read only once."
            " Return a list instead."
        )
    if not callable(function):
        raise TypeError(
            f"@deduped needs a function, not a {name}: put it below the framework's own decorator"
        )
    return signatures.read_signature(function)


def _wrapper(function: Any, runner: Runner, signature: inspect.Signature, force: str) -> Any:
    call = "_fc_call({}, {}, {})".format(*signatures.packed(signature), force)
    signature = schema.with_force(signature, force)
    if inspect.iscoroutinefunction(function):
        wrapper = signatures.build(signature, f" return await {call}", {"call": runner.acall})
    else:
        wrapper = signatures.build(signature, f" return {call}", {"call": runner.call}, "def")
    update_wrapper(wrapper, function)
    signatures.declare(wrapper, function, signature)
    wrapper.fetchcache_force_param = force
    return wrapper
