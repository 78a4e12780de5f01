"""Where the package's compiled parts are."""

import sys
from pathlib import Path


def path() -> str:
    """The absolute path of libguard.so, for LD_PRELOAD."""
    package = Path(__file__).absolute().parent
    checkout = package.parents[1] / "build"
    # An editable install keeps the library apart from the source, in a second folder of the package.
    for directory in (package, *map(Path, sys.modules["libguard"].__path__), checkout):
        if (directory / "libguard.so").is_file():
            return str((directory / "libguard.so").resolve())
    raise FileNotFoundError(f"libguard.so is not in {package}; install libguard again, or build it in {checkout}")
