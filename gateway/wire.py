"""From payloads to the bytes of WebSocket messages: plain, zlib-stream or zstd-stream."""

import struct
import zlib
from functools import lru_cache
from typing import Protocol

import zstandard

from shardline.schemas import json_text

_TEXT, _BINARY, _CLOSE, _PONG = 0x81, 0x82, 0x88, 0x8A
_REASON_BYTES = 123
_SEQUENCE = b'{"op":0,"s":%d,'

_ZLIB_HEADER = b"\x78\x9c"
_ZSTD_WINDOW_LOG = 17
_ZSTD_HEADER = b"\x28\xb5\x2f\xfd\x00\x38"
# A zstd decoder carries three recent match offsets from block to block, and a fresh encoder takes
# them to be 1, 4 and 8. These three blocks copy spaces from 8, 4 and 1 back, which restores that.
_ZSTD_RESET = bytes.fromhex("3c00000001540003000b 3c000000015400020007 3c000000015400020004")
_ZSTD_PADDING = b" " * 8
_ZSTD_BODIES = zstandard.ZstdCompressor(
    compression_params=zstandard.ZstdCompressionParameters.from_level(
        1, window_log=_ZSTD_WINDOW_LOG, write_checksum=False
    )
)


class Body:
    """A dispatch without its sequence number, shared by every session that gets it."""

    __slots__ = ("deflated", "plain", "zstd")

    def __init__(self, event_type: str, payload: bytes) -> None:
        # `t` stands before `d`, since twilight finds it by the first match in the text.
        self.plain = b"".join((_type_field(event_type), payload, b"}"))
        self.deflated: bytes | None = None
        self.zstd: bytes | None = None


@lru_cache(maxsize=256)
def _type_field(event_type: str) -> bytes:
    return b'"t":%b,"d":' % json_text.encode(event_type)


def _header(first: int, length: int) -> bytes:
    if length < 126:
        return struct.pack("!BB", first, length)
    if length < 65536:
        return struct.pack("!BBH", first, 126, length)
    return struct.pack("!BBQ", first, 127, length)


def _message(first: int, data: bytes) -> bytes:
    return _header(first, len(data)) + data


def close_frame(code: int, reason: str) -> bytes:
    said = reason.encode()[:_REASON_BYTES].decode(errors="ignore").encode()
    return _message(_CLOSE, code.to_bytes(2, "big") + said)


def pong_frame(data: bytes) -> bytes:
    return _message(_PONG, data)


class Encoder(Protocol):
    """Gives whole WebSocket messages, which must reach the socket in the order they were made."""

    def control(self, payload: bytes) -> bytes: ...
    def dispatch(self, sequence: int, body: Body) -> bytes: ...


class _Plain:
    __slots__ = ()

    def control(self, payload: bytes) -> bytes:
        return _message(_TEXT, payload)

    def dispatch(self, sequence: int, body: Body) -> bytes:
        return _message(_TEXT, _SEQUENCE % sequence + body.plain)


def _deflate(data: bytes) -> bytes:
    """Blocks that refer to nothing before them, and end with the marker that libraries wait for."""
    window = min(15, max(9, len(data).bit_length()))  # a small window is much quicker to set up
    packer = zlib.compressobj(6, zlib.DEFLATED, -window, max(1, window - 7))
    return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)


class _SharedZlib:
    __slots__ = ("_opening",)

    def __init__(self) -> None:
        self._opening = _ZLIB_HEADER

    def control(self, payload: bytes) -> bytes:
        opening, self._opening = self._opening, b""
        return _message(_BINARY, opening + _deflate(payload))

    def dispatch(self, sequence: int, body: Body) -> bytes:
        if body.deflated is None:
            body.deflated = _deflate(body.plain)
        start = _SEQUENCE % sequence
        stored_block = struct.pack("<BHH", 0, len(start), len(start) ^ 0xFFFF) + start
        return _message(_BINARY, stored_block + body.deflated)


def _raw_block(data: bytes) -> bytes:
    return (len(data) << 3).to_bytes(3, "little") + data


class _SharedZstd:
    """One endless frame: libraries fail on a second one."""

    __slots__ = ("_opening",)

    def __init__(self) -> None:
        self._opening = _ZSTD_HEADER

    def control(self, payload: bytes) -> bytes:
        opening, self._opening = self._opening, b""
        return _message(_BINARY, opening + _raw_block(payload))

    def dispatch(self, sequence: int, body: Body) -> bytes:
        if body.zstd is None:
            packer = _ZSTD_BODIES.compressobj()
            frame = packer.compress(body.plain) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
            body.zstd = _ZSTD_RESET + frame[zstandard.frame_header_size(frame) :]
        return _message(_BINARY, _raw_block(_SEQUENCE % sequence + _ZSTD_PADDING) + body.zstd)


class _SessionStream:
    __slots__ = ("_flush_mode", "_packer")

    def __init__(self, transport: str) -> None:
        self._packer: zlib._Compress | zstandard.ZstdCompressionObj
        if transport == "zlib-stream":
            self._packer, self._flush_mode = zlib.compressobj(3), zlib.Z_SYNC_FLUSH
        else:
            small = zstandard.ZstdCompressionParameters.from_level(
                1, window_log=14, hash_log=12, chain_log=12
            )
            self._packer = zstandard.ZstdCompressor(compression_params=small).compressobj()
            self._flush_mode = zstandard.COMPRESSOBJ_FLUSH_BLOCK

    def control(self, payload: bytes) -> bytes:
        packed = self._packer.compress(payload) + self._packer.flush(self._flush_mode)
        return _message(_BINARY, packed)

    def dispatch(self, sequence: int, body: Body) -> bytes:
        return self.control(_SEQUENCE % sequence + body.plain)


def new_encoder(transport: str | None, *, shared: bool) -> Encoder:
    """For one socket. The first message must be a control payload, as HELLO is."""
    if transport is None:
        return _Plain()
    if not shared:
        return _SessionStream(transport)
    return _SharedZlib() if transport == "zlib-stream" else _SharedZstd()
