"""The command line: one file a command, and the only layer that prints."""
