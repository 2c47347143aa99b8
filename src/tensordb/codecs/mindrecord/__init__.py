"""The records of a MindRecord: a row is one of `scalars` and one of `blobs`."""
