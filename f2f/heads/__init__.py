"""Heads that turn a pyramid into masks that never overlap, without boxes."""
