"""A runner's results, paired with the rows whose inputs they came from."""
