"""Avro's primitives, for the two records that every event passes through.

fastavro walks the schema for each value, which was a third of a stream worker's time. Tests hold
the codecs that are built from these against it.
"""

from functools import lru_cache


@lru_cache(maxsize=1 << 14)
def long(number: int) -> bytes:
    rest, out = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    out.append(rest)
    return bytes(out)


def read_long(raw: bytes, at: int) -> tuple[int, int]:
    """A number, and where it ends. Raises `IndexError` if there is none."""
    folded = 0
    for shift in range(0, 64, 7):
        byte = raw[at]
        at += 1
        folded |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (folded >> 1) ^ -(folded & 1), at
    raise IndexError("a number of more than 64 bits")


def read_string(raw: bytes, at: int) -> tuple[str, int]:
    """Raises `IndexError` or `UnicodeDecodeError`."""
    size, at = read_long(raw, at)
    if not 0 <= size <= len(raw) - at:
        raise IndexError("a string that ends outside the record")
    return raw[at : at + size].decode(), at + size


def string(text: str) -> bytes:
    raw = text.encode()
    return long(len(raw)) + raw


def array(items: list[bytes]) -> bytes:
    return b"".join((long(len(items)), *items, b"\0")) if items else b"\0"
