"""Files behind a URL, reached through fsspec."""
