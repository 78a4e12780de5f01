"""Has a fork server import more than torch, so that the programs that it forks find those libraries loaded."""

import importlib
import os

for module in os.environ.pop("LIBGUARD_TEST_IMPORTS", "").split():
    importlib.import_module(module)
