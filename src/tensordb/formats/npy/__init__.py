"""NumPy's `.npy`: one array whose first axis is the rows, or a folder of one file a row."""
