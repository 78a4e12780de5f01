"""A Jupyter kernel that is forked after `import torch`."""

import os
import sys

from ipykernel.kernelapp import launch_new_instance

# Python read PYTHONPATH before this process had it.
sys.path[0:1] = os.environ["PYTHONPATH"].split(os.pathsep)
# It would keep ipykernel from showing what native code prints.
del os.environ["PYTEST_CURRENT_TEST"]
launch_new_instance()
