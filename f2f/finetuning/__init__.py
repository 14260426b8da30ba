"""Training a detector on labelled images."""
