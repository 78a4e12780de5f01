"""Lets programs that give each rank a GPU of its own run unchanged on the GPUs in CUDA_VISIBLE_DEVICES."""

import functools
import importlib.machinery
import importlib.util
import os
import sys

MOST_RANKS = 8
HOST_PREFIX = "shared-gpu-"


def gpu_count():
    return len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))


def pose_as_a_host():
    """NCCL refuses two ranks on one GPU of one host, so each process claims to be a host."""
    if not os.environ.get("NCCL_HOSTID", HOST_PREFIX).startswith(HOST_PREFIX):
        return
    # Kept out of os.environ, which a forked program replaces.
    os.environ.pop("NCCL_HOSTID", None)
    if gpu_count() < MOST_RANKS:
        os.putenv("NCCL_HOSTID", f"{HOST_PREFIX}{os.getpid()}")


def existing(torch, device):
    if isinstance(device, (list, tuple)):
        return [existing(torch, one) for one in device]
    if isinstance(device, int):
        return device % gpu_count() if 0 <= device < MOST_RANKS else device
    if isinstance(device, (str, torch.device)) and torch.device(device).type == "cuda":
        index = torch.device(device).index
        return device if index is None else torch.device("cuda", existing(torch, index))
    return device


def redirect(torch, owner, name, *keywords, first=False):
    original = getattr(owner, name)

    @functools.wraps(original)
    def redirected(*arguments, **options):
        if first and arguments:
            arguments = (existing(torch, arguments[0]), *arguments[1:])
        options |= {keyword: existing(torch, options[keyword]) for keyword in keywords if keyword in options}
        return original(*arguments, **options)

    # A report would otherwise take this frame for the user's own line.
    inside_torch = os.path.join(os.path.dirname(torch.__file__), "shared_gpu.py")
    redirected.__code__ = redirected.__code__.replace(co_filename=inside_torch)
    setattr(owner, name, redirected)


class AfterTorch:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name != "torch":
            return None
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not cls)
        spec = next(filter(None, specs), None)
        if spec is None:
            return None
        import_torch = spec.loader.exec_module

        def import_and_redirect(torch):
            import_torch(torch)
            redirect(torch, torch.cuda, "set_device", "device", first=True)
            redirect(torch, torch.distributed, "init_process_group", "device_id")
            redirect(torch, torch.distributed, "new_group", "device_id")
            redirect(torch, torch.nn.parallel.DistributedDataParallel, "__init__", "device_ids", "output_device")

        spec.loader.exec_module = import_and_redirect
        return spec


def run_the_one_that_this_hides():
    others = [entry for entry in sys.path if os.path.realpath(entry) != os.path.dirname(os.path.realpath(__file__))]
    if spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


run_the_one_that_this_hides()
pose_as_a_host()
os.register_at_fork(after_in_child=pose_as_a_host)
if gpu_count() < MOST_RANKS:
    sys.meta_path.insert(0, AfterTorch)
