"""Avro's primitives, for writing lane records.

fastavro walks the schema for each value, which was a quarter of a stream worker's time. A test
holds what is built from these against it.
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


def string(text: str) -> bytes:
    raw = text.encode()
    return long(len(raw)) + raw


def array(items: list[bytes]) -> bytes:
    return b"".join((long(len(items)), *items, b"\0")) if items else b"\0"
