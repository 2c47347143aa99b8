"""Running a model on the CPU, for the results that a device should give."""
