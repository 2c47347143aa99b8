"""Rows of a dataset as a labelled contact sheet."""
