"""The exact values of a losslessly compressed TIFF, of any type and number of channels.

Pillow reads few of these layouts exactly. It is only asked to decompress: the strips or tiles are
given to it as those of an 8-bit grey picture, and NumPy makes values of the resulting bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.codecs.pictures.base import check_size, open_image, unpack_bits, unsupported
from tensordb.codecs.pictures.tiff_tags import Directory, Tag, build_file
from tensordb.core import limits
from tensordb.core.arrays import Array

UNCOMPRESSED, _LZW, _DEFLATE, _OLD_DEFLATE = 1, 5, 8, 32946
_PACKBITS, _LZMA, _ZSTANDARD = 32773, 34925, 50000
_WITH_PREDICTOR = (_LZW, _DEFLATE, _OLD_DEFLATE, _LZMA, _ZSTANDARD)
LOSSLESS = (UNCOMPRESSED, _PACKBITS, *_WITH_PREDICTOR)
"""The compressions that work on bytes, whatever those stand for."""

_DIFFERENCES, _FLOAT_DIFFERENCES = 2, 3
_DTYPE_KINDS = {1: "u", 2: "i", 3: "f", 4: "u"}
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def open_tiff(data: bytes, size: tuple[int, int]) -> Any:
    """Open a picture whose stored height and width are `size`, without Pillow's limit on those."""
    from PIL import Image

    image = open_image("Tiff", data)
    image.im = Image.new(image.mode, size[::-1], None).im
    return image


def sample_dtype(tags: Directory) -> np.dtype[Any]:
    bits, kind = tags.value(Tag.BITS, 1), _DTYPE_KINDS.get(tags.value(Tag.SAMPLE_FORMAT, 1))
    uniform = all(len(set(tags.values(tag))) <= 1 for tag in (Tag.BITS, Tag.SAMPLE_FORMAT))
    if uniform and kind == "u" and 1 <= bits <= 16:
        return np.dtype(np.uint8 if bits <= 8 else np.uint16)
    if uniform and kind and (bits in (16, 32, 64) or (kind, bits) == ("i", 8)):
        return np.dtype(f"{kind}{bits // 8}")
    raise unsupported("a TIFF with this type of value is")


def read_samples(tags: Directory) -> Array:
    """HWC, in the order of the stored rows."""
    height, width = tags.value(Tag.HEIGHT), tags.value(Tag.WIDTH)
    channels = tags.value(Tag.CHANNELS, 1)
    planes = channels if tags.value(Tag.PLANAR) == 2 else 1
    check_size(height, width, channels)
    if tile_width := tags.value(Tag.TILE_WIDTH):
        block_height = tags.value(Tag.TILE_HEIGHT)
        down, across = -(-height // block_height), -(-width // tile_width)
        shape = (down * across * block_height, tile_width, channels // planes)
        check_size(*shape)
    else:
        block_height = min(tags.value(Tag.STRIP_HEIGHT) or height, height)
        down, across = -(-height // block_height), 1
        shape = (height, width, channels // planes)
    blocks, count = _stored_blocks(tags), down * across
    if len(blocks) < planes * count:
        raise ValueError("some of its strips or tiles are missing")
    results = []
    for plane in range(planes):
        values = _plane(tags, blocks[plane * count : (plane + 1) * count], block_height, shape)
        if tile_width:
            tiles = values.reshape(down, across, block_height, tile_width, -1).swapaxes(1, 2)
            values = tiles.reshape(down * block_height, across * tile_width, -1)[:height, :width]
        results.append(values)
    return np.concatenate(results, axis=2)


def _stored_blocks(tags: Directory) -> list[memoryview]:
    offsets = tags.values(Tag.TILE_OFFSETS) or tags.values(Tag.STRIP_OFFSETS)
    sizes = tags.values(Tag.TILE_BYTES) or tags.values(Tag.STRIP_BYTES)
    if 0 in offsets:
        raise unsupported("a sparse TIFF is")
    view = memoryview(tags.data)
    if tags.value(Tag.COMPRESSION, UNCOMPRESSED) == UNCOMPRESSED:
        return [view[offset:] for offset in offsets]  # Some writers give wrong sizes, or none.
    sizes = sizes or (len(view),)  # A single strip needs no size.
    limits.DECOMPRESSED_BYTES.check(sum(sizes) - len(view))  # Blocks may share their bytes.
    return [view[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]


def _plane(
    tags: Directory, blocks: Sequence[memoryview], block_height: int, shape: tuple[int, int, int]
) -> Array:
    """The values of these blocks, one block below the other."""
    (height, width, channels), dtype, bits = shape, sample_dtype(tags), tags.value(Tag.BITS, 1)
    rows = _decompressed(tags, blocks, block_height, (height, -(-width * channels * bits // 8)))
    predictor = tags.value(Tag.PREDICTOR) if tags.value(Tag.COMPRESSION) in _WITH_PREDICTOR else 1
    if predictor > _FLOAT_DIFFERENCES or (predictor > 1 and bits % 8):
        raise unsupported(f"a TIFF with predictor {predictor} and {bits} bits is")
    if bits % 8:
        return unpack_bits(rows, width * channels, bits).reshape(shape)
    if predictor == _FLOAT_DIFFERENCES:
        # A row holds the first bytes of all its values, then the second bytes, and so on.
        rows = rows.reshape(height, -1, channels).cumsum(axis=1, dtype=np.uint8)
        rows = rows.reshape(height, dtype.itemsize, -1).swapaxes(1, 2).copy()
        return rows.view(dtype.newbyteorder(">")).astype(dtype).reshape(shape)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    values = rows.view(f"{tags.order}u{dtype.itemsize}").astype(unsigned).reshape(shape)
    if predictor == _DIFFERENCES:
        values = values.cumsum(axis=1, dtype=unsigned)
    return values.view(dtype)


def _decompressed(
    tags: Directory, blocks: Sequence[memoryview], block_height: int, shape: tuple[int, int]
) -> Array:
    (height, row_bytes), compression = shape, tags.value(Tag.COMPRESSION, UNCOMPRESSED)
    if compression == UNCOMPRESSED:
        blocks = [block[: block_height * row_bytes] for block in blocks]
    strips = [bytes(block) for block in blocks]
    if tags.value(Tag.FILL_ORDER) == 2:
        strips = [strip.translate(_REVERSED_BITS) for strip in strips]
    if compression == UNCOMPRESSED:
        if any(len(strip) < block_height * row_bytes for strip in strips[:-1]):
            raise ValueError("its pixels end early")
        return np.frombuffer(b"".join(strips), np.uint8, height * row_bytes).reshape(shape)
    grey = {
        Tag.WIDTH: row_bytes,
        Tag.HEIGHT: height,
        Tag.BITS: 8,
        Tag.COMPRESSION: compression,
        Tag.PHOTOMETRIC: 1,
        Tag.STRIP_HEIGHT: block_height,
    }
    image = open_tiff(build_file(strips, grey), shape)
    image.load()
    return np.asarray(image)
