"""Loads the stand-ins in STANDIN_LIB just before `import torch`, and in no process that does not import it."""

import importlib.machinery
import os
import sys


class BeforeTorch:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None:
            return None
        import_torch = spec.loader.exec_module

        def import_over_standins(torch):
            import standin

            standin.load()
            import_torch(torch)
            # The real cuDNN would look for the real driver.
            torch.backends.cudnn.enabled = False
            torch.backends.cuda.enable_cudnn_sdp(False)

        spec.loader.exec_module = import_over_standins
        return spec


if os.environ.get("STANDIN_LIB"):
    sys.meta_path.insert(0, BeforeTorch)
