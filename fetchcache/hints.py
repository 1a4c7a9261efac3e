"""Evaluates one annotation at a time, so that a name missing from another doesn't matter."""

import inspect
from types import SimpleNamespace
from typing import Any, get_type_hints


def resolve(annotation: Any, function: Any, *, include_extras: bool = False) -> Any:
    """`annotation` with its strings evaluated in the module of `function`."""
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, scope, include_extras=include_extras)["it"]
