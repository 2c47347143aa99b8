"""Files to batches and back: the contracts, the registry, and a package for each format."""
