"""What Parquet, Arrow files and Arrow tables share. Import it only if pyarrow is installed."""
