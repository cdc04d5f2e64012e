"""Reading ids, intents and permissions as people type them."""

import difflib
import re

from shardline.schemas import flags
from shardline.schemas.faults import ShardlineError
from shardline.schemas.flags import Intent, Permission
from shardline.schemas.ids import parse_id


def read_id(name: str, written: str) -> int:
    parsed = parse_id(written.strip())
    if parsed is None:
        raise ShardlineError(f"{name}: expected an id, not {written!r}")
    return parsed


def read_bits(kind: type[Intent] | type[Permission], written: list[str]) -> int:
    """Names and numbers, in any case, apart or joined by commas."""
    known: dict[str, int] = {flag.name.lower(): flag for flag in kind} | {"none": 0}
    if kind is Intent:
        known["all"] = flags.PRIVILEGED_INTENTS
    else:
        known |= {"all": flags.ALL_PERMISSIONS, "text": flags.TEXT_PERMISSIONS}
    words = re.findall(r"[^\s,|]+", " ".join(written).lower().replace("-", "_"))
    noun, bits = kind.__name__.lower(), 0
    if written and not words:
        raise ShardlineError(f"no {noun} is named: write `none` if that is meant")
    for word in words:
        value = 0 if word == "0" else known.get(word, parse_id(word))
        if value is None:
            close = difflib.get_close_matches(word, known, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise ShardlineError(f"there is no {noun} {word!r}{hint}")
        bits |= value
    return bits
