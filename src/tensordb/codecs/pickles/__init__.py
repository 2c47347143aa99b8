"""Pickles of plain data and NumPy arrays, loaded without running anything."""
