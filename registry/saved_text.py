"""Text files as editors and shells save them."""

import codecs
from pathlib import Path

from shardline.schemas.faults import ShardlineError

_LARGEST = 1024 * 1024


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte-order mark names."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None


def read_saved(path: Path) -> str:
    """A small file of keys. Blocks. The error leaves it to the caller to name the file."""
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST + 1)
    except OSError as error:
        raise ShardlineError(f"cannot read it: {error.strerror}") from None
    if len(raw) > _LARGEST:
        raise ShardlineError("it is too large to be a list of keys")
    return raw.decode(marked_encoding(raw) or "utf-8-sig", "replace")
