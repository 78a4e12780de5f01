"""Jobs that use a GPU. They run over the stand-ins, or with LIBGUARD_TEST_HARDWARE=1 on the machine's own GPUs."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, Job, fork_server

ON_HARDWARE = os.environ.get("LIBGUARD_TEST_HARDWARE") == "1"
STANDIN_LIB = Path(os.environ.get("STANDIN_LIB", ROOT / "build-standin" / "lib"))

needs_standins = pytest.mark.skipif(ON_HARDWARE, reason="it uses the stand-ins' controls")
needs_hardware = pytest.mark.skipif(not ON_HARDWARE, reason="the stand-ins do not run this kernel")


@functools.cache
def gpu_variables():
    if not ON_HARDWARE:
        assert STANDIN_LIB.is_dir(), "the stand-ins are not built; run scripts/test"
        site = ROOT / "tests" / "standin" / "site"
        return {"PYTHONPATH": site, "STANDIN_LIB": STANDIN_LIB, "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}
    probe = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    count = int(subprocess.run(probe, capture_output=True, text=True, check=True).stdout)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return {"PYTHONPATH": ROOT / "tests" / "hardware" / "site", "CUDA_VISIBLE_DEVICES": visible}


class GpuJob(Job):
    def start(self, *command, **options):
        return super().start(*command, **gpu_variables() | options)

    def forked(self, program, *arguments, **options):
        return super().forked(program, *arguments, **gpu_variables() | options)

    def server(self, guarded):
        return fork_server(guarded, **gpu_variables())
