"""MNIST and its look-alikes: an IDX file of pictures and one of labels, plain or gzipped."""
