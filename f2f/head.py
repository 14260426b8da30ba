"""The `f2f head` commands."""

from f2f.heads.driver import train

__all__ = ["train"]
