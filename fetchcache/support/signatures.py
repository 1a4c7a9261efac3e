"""Builds wrappers with the wrapped function's own parameters.

Python then binds every call itself, whichever way it is spelled, and at no cost. As in
`dataclasses`, the source is compiled once, at decoration, from parameter names alone.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Parameter, Signature
from types import SimpleNamespace
from typing import Any, get_type_hints

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature_of(decorator: str, function: Any) -> Signature:
    """The signature of a coroutine function. Anything else is an error."""
    name = getattr(function, "__qualname__", type(function).__name__)
    if isinstance(function, staticmethod | classmethod):
        raise TypeError(f"put @{type(function).__name__} above @{decorator}, not below it")
    if inspect.isasyncgenfunction(function):
        raise TypeError(
            f"@{decorator} can't wrap the async generator {name}: its items can be read only"
            " once. Return a list instead."
        )
    if not inspect.iscoroutinefunction(function):
        raise TypeError(f"@{decorator} needs an `async def` function, and {name} isn't one")
    return read_signature(function)


def read_signature(function: Any) -> Signature:
    """Its signature, even if an annotation names something that doesn't exist yet, or ever."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def is_method(function: Any) -> bool:
    """Whether `function` is being defined in a class body."""
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(scope) and not scope.endswith("<locals>") and not inspect.ismethod(function)


def packed(signature: Signature) -> tuple[str, str]:
    """Source for a call's arguments as a tuple and a dict."""
    args, kwargs = "", ""
    for name, parameter in signature.parameters.items():
        if parameter.kind in _POSITIONAL:
            args += f"{name}, "
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            args += f"*{name}, "
        elif parameter.kind is Parameter.KEYWORD_ONLY:
            kwargs += f"{name!r}: {name}, "
        else:
            kwargs += f"**{name}, "
    return f"({args})", f"{{{kwargs}}}"


def key_arguments(key: Callable[..., Any], signature: Signature) -> str:
    """Source that passes all of a call's arguments to `key`, or a TypeError if it can't."""
    parameters = list(signature.parameters.values())
    try:
        accepts = read_signature(key)
    except ValueError:  # a built-in such as str
        accepts = Signature([Parameter("args", Parameter.VAR_POSITIONAL)])
    # With *args or **kwargs, what a call brings is known only then.
    bind = accepts.bind_partial if any(p.kind in _VARIADIC for p in parameters) else accepts.bind
    for by_position in _splits(parameters, accepts):
        first = [p.name for p in parameters[:by_position]]
        named = [p.name for p in parameters[by_position:] if p.kind not in _VARIADIC]
        try:
            bind(*first, **dict.fromkeys(named))
        except TypeError:
            continue
        stars = [f"*{p.name}" for p in parameters if p.kind is Parameter.VAR_POSITIONAL]
        more = [f"**{p.name}" for p in parameters if p.kind is Parameter.VAR_KEYWORD]
        return ", ".join([*first, *stars, *(f"{name}={name}" for name in named), *more])
    names = ", ".join(signature.parameters)
    raise TypeError(
        f"key is called with all of the function's arguments ({names}), but it takes"
        f" ({', '.join(accepts.parameters)}). Write key=lambda {names}: ..."
    )


def _splits(parameters: list[Parameter], accepts: Signature) -> Iterator[int]:
    """How many arguments to pass by position, best first. Names win where the orders differ."""
    names = [p.name for p in parameters if p.kind in _POSITIONAL]
    theirs = [p.name for p in accepts.parameters.values() if p.kind in _POSITIONAL]
    if any(p.kind is Parameter.VAR_POSITIONAL for p in parameters):
        yield len(names)
    elif any(name in theirs and theirs.index(name) != at for at, name in enumerate(names)):
        yield from range(len(names) + 1)
    else:
        yield from range(len(names), -1, -1)


def build(signature: Signature, body: str, scope: dict[str, Any], kind: str = "async def") -> Any:
    """Compile a function with `signature` around `body`, whose own names start with `_fc_`."""
    parameters = signature.parameters.values()
    bare = [p.replace(default=p.empty, annotation=p.empty) for p in parameters]
    scope = {f"_fc_{name}": value for name, value in scope.items()}
    exec(compile(f"{kind} wrapper{Signature(bare)}:{body}", "<fetchcache>", "exec"), scope)
    wrapper = scope.pop("wrapper")
    optional = [p for p in parameters if p.default is not p.empty]
    wrapper.__defaults__ = tuple(p.default for p in optional if p.kind in _POSITIONAL) or None
    wrapper.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    return wrapper


def resolve(annotation: Any, function: Any, *, include_extras: bool = False) -> Any:
    """`annotation` with its strings evaluated in the module of `function`."""
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, scope, include_extras=include_extras)["it"]


def resolved(function: Any, signature: Signature) -> Signature:
    """`signature` with its annotations evaluated, each one that can be."""

    def attempt(annotation: Any) -> Any:
        with suppress(Exception):  # a name that exists only for the type checker, or not yet
            return resolve(annotation, function, include_extras=True)
        return annotation

    return signature.replace(
        parameters=[
            p.replace(annotation=attempt(p.annotation)) for p in signature.parameters.values()
        ],
        return_annotation=attempt(signature.return_annotation),
    )


def declare(wrapper: Any, function: Any, signature: Signature) -> None:
    """Show `signature` as the wrapper's own, to schema generators and to stacked decorators."""

    def annotations(format: int = 1) -> dict[str, Any]:
        now = resolved(function, signature)
        found = {p.name: p.annotation for p in now.parameters.values()}
        found["return"] = now.return_annotation
        found = {name: it for name, it in found.items() if it is not Parameter.empty}
        if sys.version_info >= (3, 14):
            from annotationlib import Format, annotations_to_string

            if format == Format.STRING:
                return annotations_to_string(found)
        return found

    wrapper.__signature__ = resolved(function, signature)
    if sys.version_info >= (3, 14):
        # `functools.wraps` copies only this, and setting `__annotations__` would erase it.
        wrapper.__annotate__ = annotations
    else:
        wrapper.__annotations__ = annotations()
