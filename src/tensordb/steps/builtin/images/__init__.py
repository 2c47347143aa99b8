"""The steps that work on pictures."""
