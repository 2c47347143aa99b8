"""JSON documents: a list of rows, or a map from names to rows."""
