"""Explains mismatched collectives, hangs and bad labels in PyTorch jobs."""

from libguard._location import path

__all__ = ["path"]
