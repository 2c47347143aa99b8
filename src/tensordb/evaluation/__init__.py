"""Judging a model's results: pairing them with their rows, scoring and stitching."""
