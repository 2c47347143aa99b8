"""MindSpore's MindRecord: shards of paged records, each with an SQLite index beside it."""
