"""Well-known file formats that tensordb does not read, and what to do with each."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Role = Literal["data", "archive", "document", "model"]


@dataclass(frozen=True)
class Signature:
    """A format, known by its first bytes, by its file extensions, or by both together."""

    what: str
    advice: str
    """The hint for the user, in which ``{files}`` and ``{choice}`` stand for options."""
    magic: bytes = b""
    """A regular expression for the start of the file."""
    suffixes: tuple[str, ...] = ()
    role: Role = "data"
    format: str = ""
    """The format that reads such a file, where it is named or has the usual ending."""

    def matches(self, name: str, head: bytes) -> bool:
        named = not self.suffixes or name.lower().endswith(self.suffixes)
        return named and re.match(self.magic, head, re.DOTALL) is not None


def _load_with(library: str) -> str:
    return f"Load it with {library} in Python, and pass the arrays to tensordb.write"


def _readable(
    what: str, format: str, magic: bytes = b"", suffixes: tuple[str, ...] = ()
) -> Signature:
    return Signature(what, "Name the file itself, with {choice}", magic, suffixes, format=format)


def _keep_or_decode(library: str) -> str:
    return (
        "To store such files as bytes, list their paths in a CSV file and use {files}. "
        f"For their values, decode them with {library} and pass the arrays to tensordb.write"
    )


_UNPACK = "Unpack it, and name what is inside"
_DECOMPRESS = "Decompress it, and name the result"
_AS_CSV = "Save the table as CSV"
_EXPORT_CSV = "Export its tables as CSV"
_AS_PARQUET = "Save the table as Parquet with pyarrow"
_NO_ROWS = "It holds no rows. Name the dataset instead"
_MODEL = "It holds no rows. Name a dataset instead; inspect lists its inputs and outputs"
_TORCH = "Load it with torch.load, and pass the tensors to tensordb.write"
_AUDIO = _keep_or_decode("soundfile or FFmpeg")
_VIDEO = _keep_or_decode("OpenCV or FFmpeg")
_AS_PNG = "Convert it to PNG or JPEG"
_ZIP = rb"PK\x03\x04"
_OLE = rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"

GZIP = Signature("a gzip file", _DECOMPRESS, rb"\x1f\x8b", role="archive")

# These signatures are too long to begin a raw tensor by chance.
UNMISTAKABLE = (
    Signature("a PyTorch file", _TORCH, _ZIP + rb".{26}[^\0]{0,255}/data\.pkl"),
    Signature("a PyTorch file", _TORCH, rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"),
    Signature("a safetensors file", _load_with("safetensors"), rb'.{4}\0{4}\{".*?"data_offsets"'),
    _readable("an Arrow (Feather) file", "arrow", rb"ARROW1\0\0"),
    Signature("a MATLAB file", _load_with("scipy.io or h5py"), rb"MATLAB \d\.\d MAT-file"),
    _readable("an HDF5 file", "hdf5", rb"\x89HDF\r\n\x1a\n"),
    _readable("a Python pickle", "pickle", rb"\x80[\x02-\x05].{0,40}numpy\._?core\."),
    Signature("WAV audio", _AUDIO, rb"(RIFF|RIFX|RF64).{4}WAVE"),
)

# The first match wins, so a format comes before the container that it is built on.
SIGNATURES = (
    *UNMISTAKABLE,
    # Tables
    Signature("an Excel workbook", _AS_CSV, _ZIP, (".xlsx", ".xlsm", ".xlsb")),
    Signature("an Excel workbook", _AS_CSV, _ZIP + rb".*xl/(workbook|worksheets/)"),
    Signature("an Excel workbook", _AS_CSV, _OLE, (".xls", ".xlsx", ".csv")),
    Signature("an OpenDocument spreadsheet", _AS_CSV, _ZIP, (".ods",)),
    Signature("a Numbers spreadsheet", _AS_CSV, _ZIP, (".numbers",)),
    Signature("a Feather file of version 1", "Save it again with pyarrow.feather", rb"FEA1"),
    Signature("an ORC file", _AS_PARQUET, rb"ORC", (".orc",)),
    Signature("an Avro file", _load_with("fastavro"), rb"Obj\x01"),
    Signature("an SQLite database", _EXPORT_CSV, rb"SQLite format 3\0"),
    Signature("a DuckDB database", "Export its tables as Parquet", rb".{8}DUCK"),
    Signature("a Microsoft Access database", _EXPORT_CSV, rb".{4}Standard (Jet|ACE)"),
    Signature("an SPSS file", _AS_CSV, rb"\$FL[23]"),
    Signature("a Stata file", _AS_CSV, suffixes=(".dta",)),
    Signature("a SAS file", _AS_CSV, suffixes=(".sas7bdat", ".xpt")),
    Signature("an R data file", _AS_CSV, suffixes=(".rds", ".rda", ".rdata")),
    Signature("an ARFF file", _AS_CSV, suffixes=(".arff",)),
    # Arrays and records
    Signature("a safetensors file", _load_with("safetensors"), suffixes=(".safetensors",)),
    Signature("a NetCDF file", _load_with("xarray"), rb"CDF[\x01\x02\x05]"),
    Signature("a GRIB file", _load_with("xarray"), rb"GRIB.{3}[\x01\x02]"),
    Signature("a FITS file", _load_with("astropy"), rb"SIMPLE  ="),
    Signature("a NIfTI volume", _load_with("nibabel"), rb".{344}n[+i]1\0|.{4}n[+i]2\0"),
    Signature("a NIfTI volume", _load_with("nibabel"), suffixes=(".nii",)),
    Signature("a DICOM file", _load_with("pydicom"), rb".{128}DICM"),
    Signature("an NRRD volume", _load_with("SimpleITK"), rb"NRRD000"),
    Signature("a MetaImage volume", _load_with("SimpleITK"), suffixes=(".mha", ".mhd")),
    Signature("a point cloud or a mesh", _load_with("Open3D"), rb"ply\r?\n|# \.PCD"),
    Signature("a LAS point cloud", _load_with("laspy"), rb"LASF"),
    Signature("an MXNet RecordIO file", _load_with("mxnet.recordio"), rb"\x0a\x23\xd7\xce"),
    Signature("a Mosaic streaming shard", _load_with("mosaicml-streaming"), suffixes=(".mds",)),
    Signature(
        "an ArrayRecord file", _load_with("array_record"), rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
    ),
    Signature("a PyTorch file", _TORCH, rb"\x80|" + _ZIP, (".pt", ".pth")),
    _readable("a Python pickle", "pickle", rb"\x80[\x04\x05]\x95"),
    _readable("a Python pickle", "pickle", suffixes=(".pkl", ".pickle", ".pdparams")),
    Signature("a joblib file", _load_with("joblib"), suffixes=(".joblib",)),
    # Models
    Signature("a GGUF model", _NO_ROWS, rb"GGUF", role="model"),
    Signature("a TensorFlow Lite model", _NO_ROWS, rb".{4}TFL3", role="model"),
    Signature("a Keras model", _NO_ROWS, suffixes=(".keras",), role="model"),
    Signature("an ONNX model", _MODEL, suffixes=(".onnx",), role="model"),
    Signature("a MindIR model", _MODEL, suffixes=(".mindir",), role="model"),
    Signature("a MindSpore model in AIR format", _NO_ROWS, suffixes=(".air",), role="model"),
    Signature("an Ascend offline model", _NO_ROWS, suffixes=(".om",), role="model"),
    Signature("a Caffe model", _NO_ROWS, suffixes=(".caffemodel",), role="model"),
    Signature("a model checkpoint", _NO_ROWS, suffixes=(".ckpt",), role="model"),
    Signature("a serialised protobuf message, such as a model", _NO_ROWS, suffixes=(".pb",)),
    # Audio, video and pictures
    Signature("FLAC audio", _AUDIO, rb"fLaC"),
    Signature("Ogg audio or video", _AUDIO, rb"OggS\0"),
    Signature("MP3 audio", _AUDIO, rb"ID3[\x02-\x04]"),
    Signature("MPEG audio", _AUDIO, rb"\xff[\xe0-\xff]", (".mp3", ".aac")),
    Signature("AIFF audio", _AUDIO, rb"FORM.{4}AIF[FC]"),
    Signature("M4A audio", _AUDIO, rb".{4}ftypM4A"),
    Signature("a HEIF or AVIF picture", _AS_PNG, rb".{4}ftyp(hei[cx]|mif1|avif)"),
    Signature("an MP4 or QuickTime video", _VIDEO, rb".{4}(ftyp|moov)"),
    Signature("an AVI video", _VIDEO, rb"RIFF.{4}AVI "),
    Signature("a Matroska or WebM video", _VIDEO, rb"\x1a\x45\xdf\xa3"),
    Signature("a Flash or MPEG video", _VIDEO, rb"FLV\x01|\0\0\x01[\xba\xb3]", (".flv", ".mpg")),
    Signature("an OpenEXR picture", _load_with("OpenEXR"), rb"\x76\x2f\x31\x01"),
    Signature("a JPEG XL picture", _AS_PNG, rb"\xff\x0a|\0\0\0\x0cJXL ", (".jxl",)),
    Signature("a Photoshop picture", _AS_PNG, rb"8BPS"),
    # Documents
    Signature("an SVG drawing", _AS_PNG, suffixes=(".svg",), role="document"),
    Signature("a PDF document", _NO_ROWS, rb"%PDF-", role="document"),
    Signature(
        "an office document",
        "Save any table in it as CSV",
        _ZIP + b"|" + _OLE,
        (".doc", ".docx", ".ppt", ".pptx", ".odt", ".odp"),
        role="document",
    ),
    Signature("a Jupyter notebook", _NO_ROWS, suffixes=(".ipynb",), role="document"),
    Signature("an XML document", "Convert its records to JSON Lines", rb"<\?xml", role="document"),
    Signature("a YAML document", _NO_ROWS, suffixes=(".yaml", ".yml"), role="document"),
    # Archives and compression
    Signature(
        "a zip archive", "Save it with the ending .zip", rb"PK\x03\x04|PK\x05\x06", role="archive"
    ),
    Signature(
        "a tar archive",
        "Save it with the ending .tar or .tar.gz, or unpack it",
        rb".{257}ustar",
        role="archive",
    ),
    Signature("a 7-Zip archive", _UNPACK, rb"7z\xbc\xaf", role="archive"),
    Signature("a RAR archive", _UNPACK, rb"Rar!\x1a\x07", role="archive"),
    GZIP,
    Signature("an xz file", _DECOMPRESS, rb"\xfd7zXZ", role="archive"),
    Signature("a bzip2 file", _DECOMPRESS, rb"BZh[1-9]", role="archive"),
    Signature("a Zstandard file", _DECOMPRESS, rb"\x28\xb5\x2f\xfd", role="archive"),
    Signature("an LZ4 file", _DECOMPRESS, rb"\x04\x22\x4d\x18", role="archive"),
)
