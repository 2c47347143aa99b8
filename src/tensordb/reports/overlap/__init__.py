"""Which rows of one dataset also occur in another, or more than once in itself."""
