"""Decodes a content coding in small pieces, so that the reader can stop at its limit. Pure."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import brotli

from gateway.providers.headers import Headers

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 256 << 10
MAX_LAYERS = 4
REQUEST_CODINGS = (b"", b"identity", b"gzip", b"x-gzip", b"deflate", b"zstd")  # A request may have one of these.


class CorruptDataError(ValueError):
    pass


class _Brotli:
    """With the methods that zlib's and zstd's decoders share."""

    eof, unused_data = False, b""

    def __init__(self) -> None:
        self._decoder = brotli.Decompressor()

    def decompress(self, data: bytes, limit: int) -> bytes:
        piece: bytes = self._decoder.process(data, output_buffer_limit=limit)
        self.eof = self._decoder.is_finished()
        return piece


# Each is given the start of the data.
_DECODERS: dict[bytes, Callable[[bytes], Any]] = {
    **dict.fromkeys((b"gzip", b"x-gzip"), lambda _: zlib.decompressobj(zlib.MAX_WBITS | 16)),
    # Some servers leave out the zlib wrapper that the name stands for. Its first byte ends in the method, 8.
    b"deflate": lambda start: zlib.decompressobj(zlib.MAX_WBITS if start[0] & 0x0F == 8 else -zlib.MAX_WBITS),
    b"zstd": lambda _: zstd.ZstdDecompressor(),
    b"br": lambda _: _Brotli(),
}


class Decompressor:
    """Undoes the last of some codings, and hands the result on for the others."""

    def __init__(self, codings: list[bytes]) -> None:
        self._new_decoder = _DECODERS[codings[-1]]
        self._decoder: Any = None
        self._inner = Decompressor(codings[:-1]) if codings[:-1] else None

    def feed(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or (piece and not self._decoder.eof):
            if not self._decoder or self._decoder.eof:  # Another member or frame may follow the first.
                self._decoder = self._new_decoder(data)
            try:
                piece = self._decoder.decompress(data, PIECE_BYTES)
            except (zlib.error, zstd.ZstdError, brotli.error):
                raise CorruptDataError from None
            # zlib hands back the input that it has not used, and the others keep it.
            data = self._decoder.unused_data if self._decoder.eof else getattr(self._decoder, "unconsumed_tail", b"")
            yield from self._inner.feed(piece) if self._inner else [piece]

    def finish(self) -> None:
        if not (self._decoder and self._decoder.eof):
            raise CorruptDataError
        if self._inner:
            self._inner.finish()


def content_encoding(headers: Headers) -> bytes:
    return b", ".join(value for name, value in headers if name == b"content-encoding")


def decompressor_for(headers: Headers) -> Decompressor | None:
    """An unknown name is ignored, since an answer that has one is already billed."""
    named = map(bytes.strip, content_encoding(headers).lower().split(b",")[-MAX_LAYERS:])
    return Decompressor(codings) if (codings := [coding for coding in named if coding in _DECODERS]) else None
