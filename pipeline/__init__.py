"""Pixels to features and features to masks."""
