"""Pickles, loaded as plain data and arrays without running anything."""

from tensordb.codecs.pickles.loading import has_header, load, load_noting, looks_pickled
from tensordb.codecs.pickles.torch_files import is_saved_by_torch

__all__ = ["has_header", "is_saved_by_torch", "load", "load_noting", "looks_pickled"]
