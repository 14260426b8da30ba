"""Mask R-CNN, cut in two at the feature pyramid."""
