"""Dates as pages spell them. One that could be read in two ways is no date."""

import re
from datetime import UTC, datetime, timedelta, timezone
from html import unescape

# In English, German, Spanish, Portuguese, French, Italian and Dutch.
_MONTHS = (
    "january januar enero janeiro janvier gennaio januari",
    "february februar febrero fevereiro février febbraio februari",
    "march märz marzo março mars maart",
    "april abril avril aprile",
    "may mai mayo maio maggio mei",
    "june juni junio junho juin giugno",
    "july juli julio julho juillet luglio",
    "august agosto août augustus",
    "september septiembre setembro septembre settembre",
    "october oktober octubre outubro octobre ottobre",
    "november noviembre novembro novembre",
    "december dezember diciembre dezembro décembre dicembre",
)
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4})"
_NAMED_MONTH = r"(?P<month>[^\W\d_]{3,10})\.?"
_DATES = [
    re.compile(rf"(?<![\w.:-]){form}", re.IGNORECASE)
    for form in (
        rf"{_YEAR} ?[-/.年] ?(?P<month>\d\d?) ?[-/.月] ?{_DAY}日?(?!\d)",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?=$|\D|\d{{4}}$|\d{{6}}$)",
        rf"{_DAY}\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        rf"{_DAY}(?P<either>[-/])(?P<month>\d\d?)[-/]{_YEAR}",
        rf"{_DAY}\.?(?: de | of |[ -]){_NAMED_MONTH},?(?: de |[ -]){_YEAR}",
        rf"{_NAMED_MONTH} {_DAY},? {_YEAR}",
        rf"{_NAMED_MONTH} {_DAY}(?P<time> [\d:]{{8}}(?: \S+)?) {_YEAR}",
        rf"{_YEAR}[ /-]{_NAMED_MONTH}[ /-]{_DAY}(?!\d)",
    )
]
_TIME = re.compile(
    r"(?:[T\s,|@-]|at|[A-Z]{3,4}(?=\d))*(?P<hour>\d\d?)(?P<colon>:?)(?P<minute>\d\d)"
    r"(?:(?P=colon)(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?\s*(?:(?P<half>[ap])\.?m\b\.?)?\s*"
    r"(?P<zone>[A-Z]{1,4})?\s*(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
# The names of RFC 5322, and others that mean one thing only.
_ZONES = {
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
    "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11,
}  # fmt: skip


def parse_timestamp(text: str) -> datetime | None:
    """A time with no known zone is taken as UTC. A bare year or month is no date."""
    # Templates escape the + of a zone even in JSON-LD, where no parser undoes that.
    text = " ".join(unescape(text[:100]).split())
    found = next(filter(None, (form.search(text) for form in _DATES)), None)
    if found is None:
        return None
    year, month, day = int(found["year"]), _month(found["month"]), int(found["day"])
    if "either" in found.re.groupindex and day != month:
        if max(day, month) <= 12:
            return None
        month, day = sorted((day, month))
    # The epoch is what a program prints for a date that it doesn't have.
    if not 1600 < year < 2200 or (year, month, day) in ((1970, 1, 1), (1969, 12, 31)):
        return None
    try:
        midnight = datetime(year, month, day, tzinfo=UTC)
    except ValueError:
        return None
    try:
        time = found.groupdict().get("time") or text[found.end() :]
        return _with_time(midnight, _TIME.match(time))
    except ValueError:
        return midnight


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    months = [n for n, names in enumerate(_MONTHS, 1) if f" {text.lower()}" in f" {names}"]
    return months[0] if len(months) == 1 else 0


def _with_time(midnight: datetime, time: re.Match[str] | None) -> datetime:
    if time is None:
        return midnight
    hour = int(time["hour"])
    if time["half"] and hour <= 12:
        hour = hour % 12 + 12 * (time["half"].lower() == "p")
    offset = timedelta(hours=_ZONES.get((time["zone"] or "").upper(), 0))
    if time["sign"]:
        offset = timedelta(hours=int(time["hours"]), minutes=int(time["minutes"] or 0))
        offset *= -1 if time["sign"] == "-" else 1
    return midnight.replace(
        hour=hour,
        minute=int(time["minute"]),
        second=int(time["second"] or 0),
        microsecond=int((time["fraction"] or "").ljust(6, "0")[:6]),
        tzinfo=timezone(offset) if offset else UTC,
    )
