"""The values of parsers, HTTP clients and pandas, which `deepcopy` and `getsizeof` get wrong.

Classes are recognised by name, so none of these libraries is imported.
"""

import copy
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

Memo = dict[int, Any]  # as `deepcopy` takes it: the copy to use for the object with each id

# What a node or an attribute takes, with the text nodes beside it, on a 64-bit machine.
_LXML_NODE_BYTES, _SOUP_NODE_BYTES, _ATTRIBUTE_BYTES = 400, 500, 260


def _descends(kind: type, package: str, *names: str) -> bool:
    return any(
        base.__module__.partition(".")[0] == package and (not names or base.__name__ in names)
        for base in kind.__mro__
    )


def is_parser_string(kind: type) -> bool:
    """Whether it is a string that points back into its tree."""
    return issubclass(kind, str) and (_descends(kind, "lxml") or _descends(kind, "bs4"))


def parents(strings: list[Any]) -> list[Any]:
    """The nodes that such strings keep alive."""
    in_lxml = [it.getparent() for it in strings if hasattr(type(it), "getparent")]
    in_soup = [getattr(it, "parent", None) for it in strings]
    return [node for node in (*in_lxml, *in_soup) if node is not None]


def is_node(kind: type) -> bool:
    return _descends(kind, "lxml", "_Element", "_ElementTree") or _descends(kind, "bs4", "Tag")


def is_lxml(node: Any) -> bool:
    return hasattr(type(node), "xpath")


def is_mock(kind: type) -> bool:
    return any(_descends(kind, package, "NonCallableMock") for package in ("unittest", "mock"))


def is_table(kind: type) -> bool:
    return _descends(kind, "pandas", "DataFrame", "Series")


def is_response(kind: type) -> bool:
    """Whether it leads to its client's connections, which its copy leaves behind."""
    return any(_descends(kind, package, "Response") for package in ("httpx", "httpx2", "requests"))


def copy_response(response: Any, memo: Memo) -> None:
    """httpx's own copy forgets the HTTP version and the reason phrase."""
    twin = copy.deepcopy(response, memo)
    if extensions := getattr(response, "extensions", None):
        twin.extensions = {name: it for name, it in extensions.items() if type(it) is bytes}


def _is_document(node: Any) -> bool:
    return hasattr(type(node), "getroot")


def _by_top(nodes: list[Any]) -> list[tuple[Any, list[Any]]]:
    """The top node of each tree that `nodes` are in, with those of them that are in it."""
    groups: dict[int, tuple[Any, list[Any]]] = {}
    for node in nodes:
        if (top := _top_of(node)) is not None:
            groups.setdefault(id(top), (top, []))[1].append(node)
    return list(groups.values())


def _top_of(node: Any) -> Any:
    if not is_lxml(node):
        return [node, *node.parents][-1]
    if _is_document(node):
        return None if node.getroot() is None else _top_of(node.getroot())
    top, root = [node, *node.iterancestors()][-1], node.getroottree().getroot()
    # A comment may stand beside the root. An element that was removed still names its document.
    return root if root is not None and top in _beside(root) else top


def _beside(top: Any) -> list[Any]:
    return [top, *top.itersiblings(preceding=True), *top.itersiblings()]


def _members(top: Any) -> Iterator[Any]:
    if is_lxml(top):
        return chain.from_iterable(node.iter() for node in _beside(top))
    return chain([top], top.descendants)


def _copy_of_top(top: Any) -> Any:
    if is_lxml(top) and (document := top.getroottree()).getroot() is top:
        return copy.deepcopy(document).getroot()  # with its doctype, and the comments around it
    twin = copy.deepcopy(top)
    if not is_lxml(top):  # a soup's copy forgets the prefixes that `select("media|title")` needs
        vars(twin)["_namespaces"] = copy.copy(vars(top).get("_namespaces"))
    return twin


def copy_trees(nodes: list[Any], memo: Memo) -> None:
    """Copy the whole tree of each node, and note which of the copy's nodes stands for it."""
    for top, group in _by_top(nodes):
        places = [node.getroot() if _is_document(node) else node for node in group]
        wanted, twins = set(map(id, places)), {}
        for member, twin in zip(_members(top), _members(_copy_of_top(top)), strict=True):
            if id(member) in wanted:
                twins[id(member)] = twin
                if len(twins) == len(wanted):
                    break
        for node, place in zip(group, places, strict=True):
            twin = twins[id(place)]
            memo[id(node)] = _document_of(twin) if _is_document(node) else twin


def _document_of(root: Any) -> Any:
    return sys.modules["lxml.etree"].ElementTree(root)


def size_of_trees(nodes: list[Any]) -> int:
    """An estimate, since one node keeps its whole tree alive and neither library reports it."""
    return sum(
        sum(map(_size_in_lxml if is_lxml(top) else _size_in_soup, _members(top)))
        for top, _ in _by_top(nodes)
    )


def _size_in_lxml(node: Any) -> int:
    texts = [node.text or "", node.tail or "", *node.values()]
    return _LXML_NODE_BYTES + _ATTRIBUTE_BYTES * (len(texts) - 2) + len("".join(texts).encode())


def _size_in_soup(node: Any) -> int:
    if isinstance(node, str):
        return _SOUP_NODE_BYTES + sys.getsizeof(node)
    return _SOUP_NODE_BYTES + sum(_ATTRIBUTE_BYTES + len(str(it)) for it in node.attrs.values())


def _object_columns(table: Any) -> list[tuple[int, Any]]:
    if table.ndim == 1:
        return [(0, table)] if table.dtype == object else []
    kinds = enumerate(table.dtypes)
    return [(at, table.iloc[:, at]) for at, kind in kinds if kind == object]  # noqa: E721


def object_cells(table: Any) -> Iterator[Any]:
    for _, column in _object_columns(table):
        yield from column.to_numpy()


def copy_table(table: Any, memo: Memo) -> None:
    """Copy a frame or a series with its cells, which pandas' own deep copy shares."""
    twin = memo[id(table)] = table.copy()
    for at, column in _object_columns(table):
        cells = copy.deepcopy(column.to_numpy(), memo)
        if table.ndim == 1:
            twin.array[:] = cells
        else:
            twin.isetitem(at, type(column)(cells, index=table.index, dtype=object))
