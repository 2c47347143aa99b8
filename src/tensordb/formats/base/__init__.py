"""What formats share: streams, text tables, checks for sinks, and views."""
