"""Measures of how well instances match the truth."""
