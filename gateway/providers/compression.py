"""Decodes a content coding in small pieces, so that the reader can stop at its limit. Pure."""

import itertools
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


class _BrotliDecompressor(Decompressor):
    def __init__(self) -> None:
        super().__init__(brotli.Decompressor)

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            while piece := self._decoder.process(data, output_buffer_limit=PIECE_BYTES):
                data = b""
                yield piece
        except brotli.error:
            raise CorruptDataError from None

    def finish(self) -> None:
        if not self._decoder.is_finished():
            raise CorruptDataError


class _DeflateDecompressor(Decompressor):
    """Some servers leave out the zlib wrapper that the name stands for. Its first byte ends in the method, 8."""

    _has_begun = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        if data and not self._has_begun:
            self._has_begun = True
            self._decoder = zlib.decompressobj(zlib.MAX_WBITS if data[0] & 0x0F == 8 else -zlib.MAX_WBITS)
        return super().feed(data)


class Layers:
    """Undoes several codings, the outermost first."""

    def __init__(self, layers: list[Decompressor]) -> None:
        self._layers = layers

    def feed(self, data: bytes) -> Iterator[bytes]:
        pieces = iter([data])
        for layer in self._layers:
            pieces = itertools.chain.from_iterable(map(layer.feed, pieces))
        return pieces

    def finish(self) -> None:
        for layer in self._layers:
            layer.finish()


def answer_decompressor(content_encoding: bytes) -> Layers | None:
    """An answer is already billed, so it may use more codings than a request, and an unknown name is ignored."""
    layers: list[Decompressor] = []
    for coding in map(bytes.strip, content_encoding.lower().split(b",")[::-1][:MAX_LAYERS]):
        if coding == b"br":
            layers.append(_BrotliDecompressor())
        elif coding in _DECODERS:
            layers.append((_DeflateDecompressor if coding == b"deflate" else Decompressor)(_DECODERS[coding]))
    return Layers(layers) if layers else None
