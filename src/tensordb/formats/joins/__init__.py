"""Several sources as one: end to end, or side by side."""
