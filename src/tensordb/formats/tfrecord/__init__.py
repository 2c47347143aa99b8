"""TFRecord files of tf.Example, plain or compressed with gzip or zlib."""
