"""A small language for checking a JSON object and filling in what it leaves out.

A shape names the fields that Shardline or a strict library depends on. Other fields are carried
as they came, so the chat service can send parts of Discord's vocabulary that are not listed.
"""

import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from shardline.schemas.faults import MalformedError
from shardline.schemas.ids import LARGEST_ID, parse_id
from shardline.schemas.json_text import Payload

Rule: TypeAlias = Callable[[Any], Any]
"""Gives a value's wire form, or raises `MisfitError`."""

R = TypeVar("R", bound=Rule)

_REQUIRED, _OMITTED, _OMITTED_OR_NULL = object(), object(), object()
_PLAIN_ID = re.compile(r"[1-8][0-9]{0,18}").fullmatch
"""Most ids, and none that is too large."""
_IN_WIRE_FORM = re.compile(
    r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d\.\d{6}\+00:00", re.ASCII
).fullmatch
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class MisfitError(MalformedError):
    def __init__(self, expected: str) -> None:
        super().__init__(expected)
        self.path: list[str] = []

    def within(self, step: str) -> "MisfitError":
        self.path.insert(0, step)
        return self

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}: {self.args[0]}" if self.path else str(self.args[0])


class Field(NamedTuple):
    rule: Rule
    absent: Any

    @property
    def is_required(self) -> bool:
        return self.absent is _REQUIRED

    @property
    def keeps_null(self) -> bool:
        return self.absent is _OMITTED_OR_NULL


def described(**keywords: Any) -> Callable[[R], R]:
    """Gives a rule its JSON Schema, for documents. `items` and `like` name other rules."""

    def note(rule: R) -> R:
        vars(rule)["keywords"] = keywords
        return rule

    return note


def required(rule: Rule) -> Field:
    return Field(rule, _REQUIRED)


def optional(rule: Rule) -> Field:
    """Left out when it is absent or null."""
    return Field(rule, _OMITTED)


def nullable(rule: Rule) -> Field:
    """Left out when it is absent, for fields where null says something else."""
    return Field(rule, _OMITTED_OR_NULL)


def default(rule: Rule, value: Any) -> Field:
    """`value` stands in for an absent or null field. A function is given the other fields."""
    return Field(rule, value)


class Shape:
    def __init__(self, *bases: "Shape", **fields: Field) -> None:
        self.fields: dict[str, Field] = {}
        for base in bases:
            self.fields |= base.fields
        self.fields |= fields
        # Most fields of most objects are absent, so only those that are given are looked at.
        absences = {name: field.absent for name, field in self.fields.items()}
        self._needed = [name for name, absent in absences.items() if absent is _REQUIRED]
        self._derived = [(name, absent) for name, absent in absences.items() if callable(absent)]
        self._defaults = {
            name: None if absent is _REQUIRED or callable(absent) else absent
            for name, absent in absences.items()
            if absent is not _OMITTED and absent is not _OMITTED_OR_NULL
        }

    def __call__(self, value: Any) -> Payload:
        """A checked and completed copy. Defaults are shared between copies: never change one."""
        if type(value) is not dict:
            raise MisfitError("expected an object")
        out, fields = self._defaults.copy(), self.fields
        for name in self._needed:
            if value.get(name) is None:
                raise MisfitError("is required").within(name)
        for name, given in value.items():
            field = fields.get(name)
            if field is None or (given is None and field[1] is _OMITTED_OR_NULL):
                out[name] = given
            elif given is not None:
                try:
                    out[name] = field[0](given)
                except MisfitError as misfit:
                    raise misfit.within(name) from None
        for name, derive in self._derived:
            if out[name] is None:
                out[name] = derive(out)
        return out

    def update(self, stored: Payload, given: Payload) -> Payload:
        """Complete an update from what is stored, so that silence never resets a field.

        Null clears only a field that may be null: null overwrites must not open a channel.
        """
        merged = dict(stored)
        for name, value in given.items():
            field = self.fields.get(name)
            if value is not None or field is None or field.absent in (None, _OMITTED):
                merged[name] = value
        return self(merged)


def many(rule: Rule, most: int | None = None) -> Rule:
    @described(type="array", items=rule, maxItems=most)
    def check(value: Any) -> list[Any]:
        # A default is a tuple, and a completed object may be checked again.
        if type(value) not in (list, tuple):
            raise MisfitError("expected an array")
        if most is not None and len(value) > most:
            raise MisfitError(f"has {len(value):,} items, and the limit is {most:,}")
        out: list[Any] = []
        try:
            for item in value:
                out.append(rule(item))
        except MisfitError as misfit:
            raise misfit.within(str(len(out))) from None
        return out

    vars(check)["each"] = rule
    return check


def one_of(choices: Collection[int] | Collection[str]) -> Rule:
    @described(enum=sorted(choices))
    def check(value: Any) -> Any:
        if type(value) not in (int, str) or value not in choices:
            raise MisfitError(f"expected one of {', '.join(map(str, sorted(choices)))}")
        return value

    return check


@described(type="string", pattern="^[1-9][0-9]{0,18}$")
def snowflake(value: Any) -> str:
    if type(value) is str and _PLAIN_ID(value):
        return value
    parsed = parse_id(value)
    if parsed is None:
        raise MisfitError("expected an id from 1 to 2**63 - 1, as a string or an integer")
    return str(parsed)


@described(type="string", pattern="^[0-9]{1,19}$")
def bits(value: Any) -> str:
    if value == "0" or (type(value) is int and value == 0):
        return "0"
    parsed = parse_id(value)
    if parsed is None:
        raise MisfitError(f"expected a bit set from 0 to {LARGEST_ID}, as a string or an integer")
    return str(parsed)


@described(type="string")
def text(value: Any) -> str:
    if not isinstance(value, str):
        raise MisfitError("expected a string")
    return value


@described(type="boolean")
def boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise MisfitError("expected true or false")
    return value


@described(type="integer")
def integer(value: Any) -> int:
    if type(value) is not int or not -(2**31) <= value < 2**31:
        raise MisfitError("expected a 32-bit integer")
    return value


@described(type="integer")
def seconds(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**35:
        raise MisfitError("expected whole seconds since 1970")
    return value


@described(type="string", format="date-time")
def timestamp(value: Any) -> str:
    try:
        moment = datetime.fromisoformat(text(value))
        if _IN_WIRE_FORM(value):
            return str(value)
        if moment.tzinfo is not None:
            return moment.astimezone(UTC).isoformat(timespec="microseconds")
    except (ValueError, OverflowError, MisfitError):
        pass
    raise MisfitError("expected an ISO 8601 time with a zone, such as 2026-01-31T12:00:00Z")


def to_timestamp(ms: int) -> str:
    return f"{_whole_seconds(ms // 1000)}.{ms % 1000:03}000+00:00"


@lru_cache(maxsize=256)
def _whole_seconds(since_1970: int) -> str:
    return (_UNIX_EPOCH + timedelta(seconds=since_1970)).isoformat()[:19]


def to_ms(iso: str) -> int:
    return (datetime.fromisoformat(iso) - _UNIX_EPOCH) // timedelta(milliseconds=1)
