"""Everything that is wrong with a dataset, and what could not be checked."""
