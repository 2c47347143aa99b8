"""Pickles of arrays."""
