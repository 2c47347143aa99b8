"""Whether two datasets hold the same, and where they do not."""
