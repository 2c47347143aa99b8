"""tensordb against its peers and its limits. See `python -m benchmarks --help`."""
