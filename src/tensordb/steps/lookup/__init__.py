"""The parts of the step `lookup`."""
