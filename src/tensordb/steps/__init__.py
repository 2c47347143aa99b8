"""Batches to batches. Every step declares its output schema before any data moves."""
