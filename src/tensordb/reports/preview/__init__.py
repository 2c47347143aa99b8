"""The first rows of a dataset as a labelled contact sheet."""
