"""Comparing the results of a device with golden ones."""
