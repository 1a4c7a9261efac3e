"""Each operation as a step of redis.lua, and the script's answer as the operation's result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fetchcache.stores.protocol import (
    ANY_VALUE,
    CHANGES_KEPT,
    CHANGES_SECONDS,
    FOREVER,
    TAG,
    Addressed,
    Busy,
    Changes,
    Claim,
    Drop,
    Fill,
    Filled,
    Found,
    Gap,
    Granted,
    Kind,
    Log,
    Mark,
    Marked,
    Place,
    Read,
    ReadMark,
    Release,
    Renew,
    Turn,
)

FORMAT_2 = (Fill, Mark)  # what version 0.1.0 would misread or overlook


class Step(NamedTuple):
    """One line of the script's plan."""

    line: str
    keys: tuple[str, ...]
    may_find: bool = False  # whether the value at its first key is wanted
    value: bytes | None = None


def ms(seconds: float) -> int:
    return max(1, int(seconds * 1000))


def step(session: str, operation: Addressed | Mark | ReadMark | Turn) -> Step:
    if isinstance(operation, (Mark, ReadMark, Turn)):
        return _on_name(session, operation)
    group, member = operation.address
    stem = f"fetchcache:{session}:{{{group}}}"
    value = f"{stem}:v:{member}"
    if isinstance(operation, Read):
        line, keys = ("read member ", (value, f"{stem}:i:")) if member else ("read - ", (value,))
        return tuple.__new__(Step, (line, keys, True, None))  # at a third of the usual cost
    index = f"{stem}:i:" if member or isinstance(operation, Drop) else value
    return _on_lease(operation, (value, f"{stem}:l:{member}", index))


def plain_keys(session: str, reads: Sequence[Any]) -> list[str] | None:
    """The keys of their values, unless one is in a group, whose index would have a say."""
    keys = [f"fetchcache:{session}:{{{group}}}:v:" for (group, member), _ in reads if not member]
    return keys if len(keys) == len(reads) else None


def _on_name(session: str, operation: Mark | ReadMark | Turn) -> Step:
    if isinstance(operation, Turn):
        line = f"turn {min(operation.interval, FOREVER)!r} {min(operation.pause, FOREVER)!r}"
        return Step(line, (f"fetchcache:{session}:{{{operation.name}}}:t:",))
    key = _key(Kind.MARKS, Place(operation.session or session, operation.name, ""))
    if isinstance(operation, ReadMark):
        return Step("read-mark - ", (key,))
    return Step(f"mark {operation.moment!r} {ms(operation.life)}", (key,))


def _on_lease(operation: Claim | Renew | Fill | Release | Drop, keys: tuple[str, ...]) -> Step:
    match operation:
        case Claim(_, token, reject):
            return Step(f"claim {token} {reject or '-'}", keys, reject != ANY_VALUE)
        case Fill(_, token, data, life):
            return Step(f"fill {token} {ms(life)}", keys, value=data)
        case Renew(_, token, note):
            return Step(f"renew {token} {note}", keys)
        case Release(_, token, open):
            return Step(f"release {token} {'open' * open}", keys)
        case Drop(address):
            return Step(f"drop {'member' if address.member else 'group'} ", keys)


def on_log(operation: Changes | Log | Fill | Drop | Mark, session: str) -> Step:
    limits, keys = f"{CHANGES_KEPT},{ms(CHANGES_SECONDS)}", (f"fetchcache:{session}:log",)
    if isinstance(operation, Changes):
        return Step(f"changes {limits} {operation.cursor or ''}", keys)
    return Step(f"log {limits} {operation.change}", keys)


def peek(kind: Kind, place: Place, length: int) -> Step:
    return Step(f"peek-{kind.value} {length} ", (_key(kind, place),))


def remove(kind: Kind, place: Place) -> Step:
    if not place.member:
        return Step("remove - ", (_key(kind, place),))
    index = f"fetchcache:{place.session}:{{{place.group}}}:i:"
    return Step("remove member ", (_key(kind, place), index))


def _key(kind: Kind, place: Place) -> str:
    return f"fetchcache:{place.session}:{{{place.group}}}:{kind.value}:{place.member}"


def result(operation: object, reply: tuple[Any, bytes | None]) -> Any:
    answer, data = reply
    kind = type(operation)
    if kind is Read or kind is Claim:
        if type(answer) is list:
            words = [word.decode() for word in answer]
            return Busy(*words) if len(words) > 1 else Granted(*words)
        life, _, tag = (answer or b"").partition(b" ")
        # Another worker may have replaced the value between the script and the MGET.
        return (
            Found(data, int(life) / 1000)
            if life and data is not None and data[TAG] == tag
            else None
        )
    if kind is Fill:
        return Filled.WRITTEN if answer else Filled.VOID
    if kind is Renew:
        return bool(answer)
    if kind is Changes:
        cursor, state, *lines = [word.decode() for word in answer]
        return cursor, list(filter(None, lines)) if state == "complete" else Gap[state.upper()]
    if not answer:
        return None
    numbers = tuple(map(float, answer.split()))
    return Marked(*numbers) if kind is ReadMark else numbers
