"""The Python interface that the top-level package re-exports."""
