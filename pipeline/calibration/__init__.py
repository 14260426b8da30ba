"""Fitting a store's codec to a detector and a sample of frames."""
