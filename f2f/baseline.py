"""The `f2f baseline` commands."""

from f2f.baselines.driver import train

__all__ = ["train"]
