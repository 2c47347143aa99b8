"""The text of a step: its syntax, its arguments, and binding it to a schema."""
