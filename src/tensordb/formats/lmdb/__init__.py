"""LMDB databases: a folder with a `data.mdb`, one file, or a folder of shards."""
