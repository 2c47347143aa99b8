"""Reading inside zip and tar archives, without unpacking them."""
