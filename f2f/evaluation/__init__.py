"""Scoring methods against true labels or the detector itself."""
