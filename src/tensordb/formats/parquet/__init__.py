"""Parquet, through pyarrow, which only the modules beside this one import."""
