"""What the values of a dataset are like, from one pass in constant memory."""
