"""Pickles of plain data and NumPy arrays, loaded without running anything."""

from tensordb.codecs.pickles.loading import has_header, load, looks_pickled

__all__ = ["has_header", "load", "looks_pickled"]
