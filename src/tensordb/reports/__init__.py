"""Questions about datasets. Reports return values and print nothing."""
