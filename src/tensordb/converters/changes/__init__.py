"""Jobs that change a dataset which exists: appending and editing."""
