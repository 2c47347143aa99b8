"""Files to batches and back: one module or package a format, listed in `table`."""
