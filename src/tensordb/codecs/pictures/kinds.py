"""Telling the kind of a picture from its name or its first bytes."""

from __future__ import annotations

import re

from tensordb.core.arrays import Buffer

EXTENSIONS = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif"), "jpg"),
    **dict.fromkeys(("tif", "tiff"), "tif"),
    **{name: name for name in ("png", "bmp", "gif", "webp", "pbm", "pgm", "ppm")},
    "pnm": "ppm",
}
"""Each extension that pictures have, with the one that `sniff` gives for that kind."""

_SIGNATURES = re.compile(
    rb"""(?P<jpg> \xff\xd8\xff )
       | (?P<png> \x89PNG\r\n\x1a\n )
       | (?P<bmp> BM .{12} [\x0c\x28\x34\x38\x40\x6c\x7c] \0\0\0 )
       | (?P<gif> GIF8[79]a )
       | (?P<webp> RIFF .{4} WEBP )
       | (?P<tif> II[*+]\0 | MM\0[*+] )
       | (?P<pbm> P[14] \s+ (?: \# | \d+\s+\d+\s ) )
       | (?P<pgm> P[25] \s+ (?: \# | \d+\s+\d+\s ) )
       | (?P<ppm> P[36] \s+ (?: \# | \d+\s+\d+\s ) )""",
    re.VERBOSE | re.DOTALL,
)
_OTHER_SIGNATURES = {
    "AVIF": rb".{4}ftypavi[fs]",
    "HEIF": rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "Photoshop": rb"8BPS",
    "PAM": rb"P7\n",
    "PFM": rb"P[Ff]\s+\d+\s+\d+\s",
    "QOI": rb"qoif",
    "Sun raster": rb"\x59\xa6\x6a\x95",
    "DICOM": rb".{128}DICM",
}


def sniff(data: Buffer) -> str | None:
    """The usual extension, without its dot, of the picture that `data` begins; else None."""
    match = _SIGNATURES.match(data)
    return match.lastgroup if match else None


def other_format(data: Buffer) -> str | None:
    """The name of the format, if `data` begins a well-known kind of picture that is not read."""
    for name, signature in _OTHER_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return name
    return None
