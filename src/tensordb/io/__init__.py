"""Bytes from files and folders. Every format reads through this package."""
