"""Picture files of many layouts, written from the formats' specifications, with their values."""

import io
import struct
import zlib
from functools import cache
from itertools import product

import numpy as np
from PIL import Image

HEIGHT, WIDTH = 19, 21
PALETTE = np.random.default_rng(1).integers(0, 256, (256, 3), np.uint8)


def noise(channels=1, bits=8, dtype=None):
    shape = (HEIGHT, WIDTH) if channels == 1 else (HEIGHT, WIDTH, channels)
    rng, dtype = np.random.default_rng(bits), np.dtype(dtype or ("u1" if bits <= 8 else "u2"))
    if dtype.kind == "f":
        return rng.normal(0, 1000, shape).astype(dtype)
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return rng.integers(0, 1 << bits, shape, dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def saved(image, format, **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, format, **options)
    return file.getvalue()


def paletted(indices):
    image = Image.fromarray(indices)
    image.putpalette(PALETTE.tobytes())
    return image


def packed(values, bits, order=">"):
    """Each row's bytes."""
    rows = values.reshape(len(values), -1)
    if bits % 8 == 0:
        return [row.astype(row.dtype.newbyteorder(order)).tobytes() for row in rows]
    digits = rows[..., None] >> np.arange(bits)[::-1] & 1
    return [np.packbits(row.ravel()).tobytes() for row in digits]


def png(values, bits, colour, **chunks):
    """With the Sub filter, which depends on the size of a pixel."""

    def chunk(name, content):
        checksum = zlib.crc32(name + content)
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", checksum)

    step, lines = max(np.atleast_3d(values).shape[2] * bits // 8, 1), b""
    for row in packed(values, bits):
        lines += b"\1" + bytes((a - b) % 256 for a, b in zip(row, bytes(step) + row, strict=False))
    header = struct.pack(">IIBB3x", values.shape[1], len(values), bits, colour)
    palette = {"PLTE": PALETTE[: 1 << bits].tobytes()} if colour == 3 else {}
    chunks = {"IHDR": header, **palette, **chunks, "IDAT": zlib.compress(lines), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(k.encode(), v) for k, v in chunks.items())


def bmp(rows, bits, table=b"", compression=0, header_bytes=40, top_down=False):
    """`table` is the palette or the bit masks."""
    if not isinstance(rows, bytes):
        rows = b"".join(row + bytes(-len(row) % 4) for row in (rows if top_down else rows[::-1]))
    colours = len(table) // 4 if bits <= 8 else 0
    height = -HEIGHT if top_down else HEIGHT
    header = struct.pack(
        "<IiiHHI12xI4x", header_bytes, WIDTH, height, 1, bits, compression, colours
    )
    header = (header + table).ljust(header_bytes, b"\0")
    start = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", start + len(rows), start) + header + rows


def bmp_fields(masks, bits, **options):
    widths = [mask.bit_count() for mask in masks]
    values = noise(len(masks), max(widths)) % (1 << np.array(widths))
    pixels = (values * [mask & -mask for mask in masks]).sum(axis=2).astype(f"u{bits // 8}")
    options = {"compression": 3, "table": struct.pack(f"<{len(masks)}I", *masks), **options}
    data = bmp(packed(pixels, bits, "<"), bits, **options)
    return data, values.astype("u1" if max(widths) <= 8 else "u2")


def pnm(magic, values, white):
    header = f"P{magic}\n# comment\n{WIDTH} {HEIGHT}\n" + ("" if white == 1 else f"{white}\n")
    if magic <= 3:
        return (header + " ".join(map(str, values.flat)) + "\n").encode()
    return header.encode() + b"".join(packed(values, 1 if white == 1 else 8))


def tiff(
    values, colour, bits=None, *, order="<", deflate=False, planar=False, tiled=False, tags=()
):
    """Deflate comes with the horizontal predictor, for whole bytes."""
    values = np.atleast_3d(values)
    (height, width, channels), bits = values.shape, bits or values.itemsize * 8
    predicted, blocks = deflate and bits % 8 == 0, []
    for plane in np.split(values, channels if planar else 1, axis=2):
        if tiled:
            plane = np.pad(plane, [(0, -height % 16), (0, -width % 16), (0, 0)])
        block_width = 16 if tiled else width
        for top, left in product(range(0, height, 16), range(0, width, block_width)):
            block = plane[top : top + 16, left : left + block_width].view(f"u{values.itemsize}")
            if predicted:
                block = np.diff(block, axis=1, prepend=np.zeros_like(block[:, :1]))
            content = b"".join(packed(block, bits, order))
            blocks.append(zlib.compress(content) if deflate else content)
    sizes = [len(block) for block in blocks]
    offsets = (8 + np.cumsum([0, *sizes[:-1]])).tolist()
    fields = {256: [width], 257: [height], 258: [bits] * channels, 259: [8 if deflate else 1]}
    fields |= {262: [colour], 277: [channels], 284: [1 + planar]}
    fields[339] = [{"u": 1, "i": 2, "f": 3}[values.dtype.kind]] * channels
    if predicted:
        fields[317] = [2]
    if tiled:
        fields |= {322: [16], 323: [16], 324: offsets, 325: sizes}
    else:
        fields |= {273: offsets, 278: [16], 279: sizes}
    if colour == 3:
        fields[320] = (PALETTE[: 1 << bits].T.astype(int) * 257).ravel().tolist()
    body, entries = b"".join(blocks), []
    for tag, numbers in sorted((fields | dict(tags)).items()):
        content = struct.pack(f"{order}{len(numbers)}I", *numbers)
        if len(numbers) > 1:
            content, body = struct.pack(f"{order}I", 8 + len(body)), body + content
        entries.append(struct.pack(f"{order}HHI", tag, 4, len(numbers)) + content)
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def _pngs():
    kinds = {"grey": (0, 1), "RGB": (2, 3), "palette": (3, 1), "grey+alpha": (4, 2), "RGBA": (6, 4)}
    depths = {"grey": (1, 2, 4, 8, 16), "palette": (1, 2, 4, 8)}
    for name, (colour, channels) in kinds.items():
        for bits in depths.get(name, (8, 16)):
            values = noise(channels, bits)
            yield f"png {name} {bits}", png(values, bits, colour), values
    profile = b"name\0\0" + zlib.compress(bytes(1_500_000))
    for name, content in {"iCCP": profile, "zTXt": profile, "gAMA": b"\0\1\0\0"}.items():
        yield f"png with {name}", png(noise(3), 8, 2, **{name: content}), noise(3)
    yield "png palette with tRNS", png(noise(), 8, 3, tRNS=bytes(range(9))), noise()


def _bmps():
    def table(colours):
        return np.pad(np.array(colours, np.uint8)[:, ::-1], [(0, 0), (0, 1)]).tobytes()

    for bits in (1, 4, 8):
        values, count = noise(1, bits), 1 << bits
        yield f"bmp palette {bits}", bmp(packed(values, bits), bits, table(PALETTE[:count])), values
        grey = table([[n] * 3 for n in range(count)])
        yield f"bmp grey {bits}", bmp(packed(values, bits), bits, grey), values
    mask, two = noise(1, 1), table([[0] * 3, [255] * 3])
    yield "bmp black and white 8", bmp(packed(mask, 8), 8, two), mask
    runs = b"".join(b"".join(bytes([1, n]) for n in row) + b"\0\0" for row in mask[::-1]) + b"\0\1"
    yield "bmp RLE black and white", bmp(runs, 8, two, compression=1), mask
    yield "bmp RLE palette", bmp(runs, 8, table(PALETTE), compression=1), mask
    yield "bmp 24", saved(noise(3), "BMP"), noise(3)
    yield "bmp 555", *bmp_fields([0x7C00, 0x3E0, 0x1F], 16, compression=0, table=b"")
    yield "bmp 565", *bmp_fields([0xF800, 0x7E0, 0x1F], 16, top_down=True)
    yield "bmp 444", *bmp_fields([0xF00, 0xF0, 0xF], 16)
    usual, shuffled = [0xFF0000, 0xFF00, 0xFF], [0xFF000000, 0xFF0, 0xFF0000]
    yield "bmp 32", *bmp_fields(usual, 32, compression=0, table=b"")
    yield "bmp 32 with alpha", *bmp_fields([*usual, 0xFF000000], 32, header_bytes=108)
    yield "bmp 32 with masks", *bmp_fields(shuffled, 32, header_bytes=108)
    yield "bmp 32 with masks after the header", *bmp_fields(shuffled, 32)
    yield "bmp 32 with 10 bits", *bmp_fields([0x3FF00000, 0xFFC00, 0x3FF], 32, header_bytes=108)


def _pnms():
    for magic in (1, 4):
        yield f"pnm P{magic}", pnm(magic, noise(1, 1), 1), noise(1, 1)
    for magic, bits in product((2, 3, 5, 6), (4, 8, 10, 16)):
        values = noise(3 if magic % 3 == 0 else 1, bits)
        yield f"pnm P{magic} up to {2**bits - 1}", pnm(magic, values, 2**bits - 1), values


def _tiffs():
    kinds = {
        "min-is-white": (0, 1, (1, 4, 8, 16), {}),
        "grey": (1, 1, (1, 2, 4, 8, 12, 16), {}),
        "grey+alpha": (1, 2, (8, 16), {338: [2]}),
        "RGB": (2, 3, (8, 16), {}),
        "RGB+premultiplied": (2, 4, (8, 16), {338: [1]}),
        "RGB+alpha": (2, 4, (8, 16), {338: [2]}),
        "RGB+band": (2, 4, (8,), {338: [0]}),
        "palette": (3, 1, (1, 4, 8), {}),
        "CMYK": (5, 4, (8, 16), {}),
        "YCbCr": (6, 3, (8,), {530: [1, 1]}),
        "Lab": (8, 3, (8,), {}),
        "13 bands": (1, 13, (16,), {338: [0] * 12}),
    }
    layouts = {
        "": {},
        ", deflated": {"order": ">", "deflate": True},
        ", planar": {"planar": True},
        ", tiled": {"tiled": True, "deflate": True},
    }
    for layout, options in layouts.items():
        for name, (colour, channels, depths, tags) in kinds.items():
            for bits in depths:
                values = noise(channels, bits)
                data = tiff(values, colour, bits, tags=tags, **options)
                yield f"tif {name} {bits}{layout}", data, values
        for dtype in ("int8", "int16", "int32", "uint32", "int64", "float16", "float32", "float64"):
            values = noise(dtype=dtype)
            yield f"tif of {dtype}{layout}", tiff(values, 1, **options), values
    colours = noise(3, dtype="float32")
    yield "tif of float32 RGB", tiff(colours, 2, planar=True, tiled=True), colours
    floats = noise(dtype="float32")
    data = saved(floats, "TIFF", compression="tiff_lzw", tiffinfo={317: 3})
    yield "tif of float32 with its predictor", data, floats
    for compression in ("tiff_lzw", "packbits"):
        yield f"tif {compression}", saved(noise(3), "TIFF", compression=compression), noise(3)
    yield "tif fax", saved(noise(1, 1).astype(bool), "TIFF", compression="group4"), noise(1, 1)
    for bits, (orientation, turns) in product((8, 16), {3: 2, 6: -1, 8: 1}.items()):
        data = tiff(noise(3, bits), 2, tags={274: [orientation]})
        yield f"tif turned {orientation}, {bits}", data, np.rot90(noise(3, bits), turns)


@cache
def lossless():
    """Each file's bytes and stored values, by a name that begins with its format."""
    others = [
        ("gif", saved(paletted(noise()), "GIF", optimize=False), noise()),
        ("webp RGB", saved(noise(3), "WEBP", lossless=True), noise(3)),
        ("webp RGBA", saved(noise(4), "WEBP", lossless=True, exact=True), noise(4)),
    ]
    files = [*_pngs(), *_bmps(), *_pnms(), *_tiffs(), *others]
    return {name: (data, values) for name, data, values in files}


def lossy():
    turned = Image.Exif()
    turned[0x0112] = 6
    cmyk = Image.frombytes("CMYK", (WIDTH, HEIGHT), noise(4).tobytes())
    return {
        **{f"jpg subsampling {n}": saved(noise(3), "JPEG", subsampling=n) for n in range(3)},
        "jpg grey": saved(noise(), "JPEG"),
        "jpg progressive": saved(noise(3), "JPEG", progressive=True),
        "jpg turned": saved(noise(3), "JPEG", exif=turned),
        "jpg CMYK": saved(cmyk, "JPEG"),
        "jpg without its end": saved(noise(3), "JPEG")[:-2],
        "jpg progressive without its end": saved(noise(3), "JPEG", progressive=True)[:-2],
        "tif JPEG": saved(noise(3), "TIFF", compression="jpeg"),
        "webp lossy": saved(noise(3), "WEBP"),
    }
