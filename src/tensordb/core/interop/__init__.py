"""Tables, columns and values from pandas, polars, Arrow and NumPy, converted without loss."""
