"""The values of lxml, Beautiful Soup and pandas, which `deepcopy` and `getsizeof` get wrong.

Classes are recognised by name, so none of these libraries is imported.
"""

import copy
import sys
from collections.abc import Iterator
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


def is_table(kind: type) -> bool:
    return _descends(kind, "pandas", "DataFrame", "Series")


def _trees(nodes: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each tree that `nodes` are in, once, with all of its nodes."""
    known: dict[int, Any] = {}
    for node in nodes:
        if id(node) not in known:
            tree = _tree_of(node)
            members = _members(tree)
            known.update((id(member), member) for member in members)
            yield tree, members


def _tree_of(node: Any) -> Any:
    if not is_lxml(node):
        return [node, *node.parents][-1]
    if hasattr(type(node), "getroot"):
        return node
    top, document = [node, *node.iterancestors()][-1], node.getroottree()
    # An element that was removed from its document still names it.
    return document if top in _top_level(document) else top


def _top_level(document: Any) -> list[Any]:
    root = document.getroot()
    return [] if root is None else [*root.itersiblings(preceding=True), root, *root.itersiblings()]


def _members(tree: Any) -> list[Any]:
    if not is_lxml(tree):
        return [tree, *tree.descendants]
    if hasattr(type(tree), "getroot"):
        return [tree, *(node for top in _top_level(tree) for node in top.iter())]
    return list(tree.iter())


def copy_trees(nodes: list[Any], memo: Memo) -> None:
    """Copy the whole tree of each node, and note which of the copy's nodes stands for it."""
    wanted = set(map(id, nodes))
    # Documents first: an element can be found in its document's copy, but not the reverse.
    ordered = sorted(nodes, key=lambda node: not hasattr(type(node), "getroot"))
    for tree, members in _trees(ordered):
        for member, twin in zip(members, _members(copy.deepcopy(tree)), strict=True):
            if id(member) in wanted:
                memo[id(member)] = twin


def size_of_trees(nodes: list[Any]) -> int:
    """An estimate, since one node keeps its whole tree alive and neither library reports it."""
    size = 0
    for tree, members in _trees(nodes):
        size += sum(map(_size_in_lxml if is_lxml(tree) else _size_in_soup, members))
    return size


def _size_in_lxml(node: Any) -> int:
    if hasattr(type(node), "getroot"):
        return _LXML_NODE_BYTES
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
