"""Decodes a content coding in small pieces, so that the reader can stop at its limit. Pure."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 256 << 10
MAX_LAYERS = 4


class UnknownCodingError(ValueError):
    pass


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

    @classmethod
    def for_header(cls, content_encoding: bytes) -> "Decompressor | None":
        """For a request, which may have one coding."""
        coding = content_encoding.strip().lower()
        if coding in (b"", b"identity"):
            return None
        if coding not in _DECODERS or coding == b"br":
            raise UnknownCodingError
        return cls([coding])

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


def answer_decompressor(content_encoding: bytes) -> Decompressor | None:
    """An answer is already billed, so it may use more codings than a request, and an unknown name is ignored."""
    named = map(bytes.strip, content_encoding.lower().split(b",")[-MAX_LAYERS:])
    return Decompressor(codings) if (codings := [coding for coding in named if coding in _DECODERS]) else None
