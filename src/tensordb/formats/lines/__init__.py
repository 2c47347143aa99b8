"""Text with one row on each line."""
