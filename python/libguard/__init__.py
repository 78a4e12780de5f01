"""Explains mismatched collectives, hangs and bad labels in PyTorch jobs.

In a notebook, run `%load_ext libguard`. In a script, call `libguard.attach()`.
"""

from libguard._attachment import Mode, attach, detach, findings
from libguard._finding import Finding
from libguard._location import path

__all__ = ["Finding", "Mode", "attach", "detach", "findings", "path"]


def load_ipython_extension(shell: object) -> None:
    attach()


def unload_ipython_extension(shell: object) -> None:
    detach()
