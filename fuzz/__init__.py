"""Coverage-guided fuzzing of every parser in tensordb. See ``python -m fuzz --help``."""
