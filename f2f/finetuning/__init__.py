"""Training a detector on labelled images, with a loop that baselines and heads share."""
