"""Reading and writing NumPy's files."""
