"""The ways in which people lay out rows in an LMDB."""
