"""Forecasts from a run: as objects in Python, and as COCO JSON and video on disk."""
