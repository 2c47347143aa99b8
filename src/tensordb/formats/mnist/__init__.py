"""MNIST and the datasets that share its IDX files."""
