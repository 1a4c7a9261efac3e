"""From a tool's arguments to the key that its repeats share."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from fetchcache.keys.call import call_key, marks_context, value_form
from fetchcache.support import signatures
from fetchcache.support.identity import identity

_MOST_RECALLED, _LONGEST_RECALLED = 4096, 512  # calls, and characters in one


class CallKeys:
    """Makes the keys of one decorated function."""

    def __init__(
        self, tool: str, function: Any, signature: Signature, key: Callable[..., object] | None
    ) -> None:
        self._tool = tool
        self._function = function
        self._has_key = key is not None
        names = list(signature.parameters)
        self._takes_self = names[:1] in (["self"], ["cls"]) and signatures.is_method(function)
        self._has_instance = self._takes_self or hasattr(function, "__self__")
        self._names = ["key"] if key else names[self._takes_self :]
        self._joined_names = ",".join(self._names)
        if key:
            values = [f"_fc_key({signatures.key_arguments(key, signature)})"]
        else:
            parameters = signature.parameters
            values = [
                "None" if marks_context(parameters[it].annotation) else it for it in self._names
            ]
        body = f" return ({''.join(f'{value}, ' for value in values)})"
        self._values_of = signatures.build(signature, body, {"key": key}, "def")
        # Most tools' keys are just their positional arguments, which saves binding them again.
        kinds = {it.kind for it in signature.parameters.values()}
        self._as_given = values == names and kinds <= {Parameter.POSITIONAL_OR_KEYWORD}
        # Quicker than `call_key`'s own memory, which has to tell types apart.
        self._recalled: dict[tuple[Any, ...], str | None] = {}

    def of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """None if `key=` says that this call is never a repeat."""
        values = args if self._as_given else self._values_of(*args, **kwargs)
        if self._has_instance:
            return self._hashed(args, values)
        for value in values:
            # Of other types, two that are equal may be different calls, as 1 and True are.
            if type(value) is not str and type(value) is not int and value is not None:
                return self._hashed(args, values)
        if key := self._recalled.get(values):
            return key
        key = self._hashed(args, values)
        if sum(len(it) for it in values if type(it) is str) <= _LONGEST_RECALLED:
            if len(self._recalled) >= _MOST_RECALLED:
                self._recalled.clear()
            self._recalled[values] = key
        return key

    def _hashed(self, args: tuple[Any, ...], values: tuple[Any, ...]) -> str | None:
        if self._has_key and values[0] is None:
            return None
        parts = values
        if self._has_instance:
            parts = (identity(args[0] if self._takes_self else self._function.__self__), *values)
        try:
            return call_key(self._tool, self._joined_names, parts)
        except TypeError as error:
            raise TypeError(
                f"can't tell repeats of {self._tool}: {self._why(values, error)}"
            ) from None

    def _why(self, values: tuple[Any, ...], error: TypeError) -> str:
        if self._has_key:
            return f"in what key= returned, {error}. Return strings, numbers or tuples of them."
        names = [repr(name) for name, it in zip(self._names, values, strict=True) if _unstable(it)]
        return (
            f"in its argument {' and '.join(names)}, {error}. Pass key= to @deduped, to say which"
            " arguments identify a call."
        )


def _unstable(value: object) -> bool:
    try:
        value_form(value)
    except TypeError:
        return True
    return False
