"""TFRecord files of tf.Example, plain or compressed."""
