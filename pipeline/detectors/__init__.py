"""The detector interface, and a folder for each family of detectors."""
