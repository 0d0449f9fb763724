"""Decodes a content coding in small pieces, so that the reader can stop at its limit. Pure."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 256 << 10

_DECODERS: dict[bytes, Callable[[], Any]] = {
    b"gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    b"x-gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    b"deflate": zlib.decompressobj,
    b"zstd": zstd.ZstdDecompressor,
}


class UnknownCodingError(ValueError):
    pass


class CorruptDataError(ValueError):
    pass


class Decompressor:
    def __init__(self, new_decoder: Callable[[], Any]) -> None:
        self._new_decoder = new_decoder
        self._decoder = new_decoder()

    @classmethod
    def for_header(cls, content_encoding: bytes) -> "Decompressor | None":
        coding = content_encoding.strip().lower()
        if coding in (b"", b"identity"):
            return None
        if coding not in _DECODERS:
            raise UnknownCodingError
        return cls(_DECODERS[coding])

    def feed(self, data: bytes) -> Iterator[bytes]:
        more_output = False
        while data or more_output:
            if self._decoder.eof:  # Another member or frame follows.
                self._decoder = self._new_decoder()
            try:
                piece = self._decoder.decompress(data, PIECE_BYTES)
            except (zlib.error, zstd.ZstdError):
                raise CorruptDataError from None
            # zlib hands back the input that it has not used; zstd keeps it.
            data = self._decoder.unused_data if self._decoder.eof else getattr(self._decoder, "unconsumed_tail", b"")
            more_output = len(piece) == PIECE_BYTES and not self._decoder.eof
            yield piece

    def finish(self) -> None:
        if not self._decoder.eof:
            raise CorruptDataError
