"""Averaging overlapping patches back into the pictures that they were cut from."""
