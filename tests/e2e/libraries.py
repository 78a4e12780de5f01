"""Jobs that use DeepSpeed, transformers and accelerate, which take far longer to import than the jobs take to run."""

import importlib.util

import pytest
from harness import PROGRAMS, Job, fork_server

ON_THE_CPU = {"DS_ACCELERATOR": "cpu", "ACCELERATE_USE_CPU": "true"}
IMPORTS = ["deepspeed", "accelerate", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2"]
# deepspeed.initialize imports this, and with it all of Inductor.
IMPORTS += ["deepspeed.runtime.zero.muon.muon_optimizer"]


def needs(*modules):
    missing = [module for module in modules if not importlib.util.find_spec(module)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} is not installed")


class LibraryJob(Job):
    def forked(self, program, *arguments, **options):
        return super().forked(program, *arguments, **ON_THE_CPU | options)

    def server(self, guarded):
        installed = " ".join(name for name in IMPORTS if importlib.util.find_spec(name.partition(".")[0]))
        return fork_server(guarded, PYTHONPATH=PROGRAMS / "preimport", LIBGUARD_TEST_IMPORTS=installed, **ON_THE_CPU)
