"""The signature that a deduped tool shows to frameworks, which make its schema from that."""

import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from importlib import import_module
from inspect import Parameter, Signature, get_annotations
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints


class _Description(str):
    """Some frameworks take a string in `Annotated` as the description. The rest ask pydantic."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return {**handler(schema), "description": str(self)}


class _OrStub:
    """Tells pydantic that the annotated type may be a string as well."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler.generate_schema(source | str)


class _ByAttributes:
    """Describes an ordinary class to pydantic as MCP does outside a union: by its type hints."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        if handler.field_name is None:  # MCP makes it a field. fastmcp doesn't, and needs no schema
            return handler(source)
        fields = {
            name: (hint, getattr(source, name, ...))
            for name, hint in get_type_hints(source).items()
        }
        model = import_module("pydantic").create_model(
            source.__name__, __config__={"from_attributes": True}, **fields
        )
        return handler.generate_schema(model)


_FORCE = Annotated[
    bool, _Description("Return the full output even if an earlier call has already returned it.")
]


def with_force(signature: Signature, name: str) -> Signature:
    keyword = Parameter(name, Parameter.KEYWORD_ONLY, default=False, annotation=_FORCE)
    parameters = sorted([*signature.parameters.values(), keyword], key=lambda it: it.kind)
    return signature.replace(parameters=parameters)


def admitting_stub(signature: Signature, verify: bool) -> Signature:
    """`signature` with a return type that a `Stub` passes, since MCP validates what is returned."""
    declared = signature.return_annotation
    if declared in (Signature.empty, Any, object, str):
        return signature
    bare = get_args(declared)[0] if get_origin(declared) is Annotated else declared
    if _is_ordinary_class(bare):  # which MCP refuses in a union
        # It can't be compared, so has no stub with `verify`. With no hints, it isn't validated.
        if verify or not any(map(get_annotations, bare.__mro__)):
            return signature
        # The string comes first, or a stub could pass for the class by its attributes.
        return signature.replace(return_annotation=str | Annotated[declared, _ByAttributes()])
    if declared in (dict, list, tuple, set, frozenset):
        # MCP takes a bare collection for loose content, such as images. A union would end that.
        return signature.replace(return_annotation=Annotated[declared, _OrStub()])
    return signature.replace(return_annotation=Union[declared, str])  # noqa: UP007, as it may be text


def _is_ordinary_class(declared: Any) -> bool:
    """Neither plain data nor a dataclass, nor known to pydantic."""
    if (
        not isinstance(declared, type)
        or is_dataclass(declared)
        or hasattr(declared, "__get_pydantic_core_schema__")
    ):
        return False
    packages = {base.__module__.partition(".")[0] for base in declared.__mro__[:-1]}
    packages -= {"abc", "typing"}  # `ABC` and `Generic` say nothing of what it holds
    return packages.isdisjoint({*sys.stdlib_module_names, "pydantic", "pydantic_core"})


def as_mcp_result(tool: str, declared: Any) -> Callable[[str], Any] | None:
    """A `stub=` for a tool that returns MCP's or fastmcp's own result, which no union may hold."""
    kind = _mcp_result_in(declared)
    if kind is None:
        return None
    if get_origin(declared) is Annotated:
        raise TypeError(
            f"{tool} promises structured content, and a stub has none: give @deduped a stub= that"
            " returns a result of that shape"
        )
    text_content = import_module("mcp.types").TextContent
    return lambda stub: kind(content=[text_content(type="text", text=stub)])


def _mcp_result_in(declared: Any) -> Any:
    if isinstance(declared, type) and declared.__name__ in ("CallToolResult", "ToolResult"):
        return declared if declared.__module__.startswith(("mcp.", "mcp_", "fastmcp.")) else None
    return next(filter(None, map(_mcp_result_in, get_args(declared))), None)
