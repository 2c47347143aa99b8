"""Outputs at a URL."""
