"""What the PyTorch under test can do, for the programs and their tests. Asking does not import it."""

import importlib.metadata
import importlib.util
import runpy
from pathlib import Path

TORCH = tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))

GLOO_SCATTERS_LISTS = TORCH >= (2, 8)
GLOO_EXCHANGES_LISTS = TORCH >= (2, 12)
# The default NCCL backend is then another class, which connects at once and has no communicators for pairs.
# It sends a list part by part, and opens no group of NCCL's around a coalescing block.
HAS_SECOND_NCCL = TORCH >= (2, 15)


def cuda_major():
    version = Path(importlib.util.find_spec("torch").origin).with_name("version.py")
    return int(runpy.run_path(version)["cuda"].split(".")[0])
