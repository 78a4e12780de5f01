"""What the CUDA programs share. They run over the stand-ins and on hardware, where `standin` is None."""

import importlib
import importlib.util
import inspect
import json
import sys

import torch

standin = importlib.import_module("standin") if importlib.util.find_spec("standin") else None

ILLEGAL_ADDRESS, ASSERT = 700, 710


def gpu(values, dtype=None):
    return torch.as_tensor(values, dtype=dtype).cuda()


def ones(*shape):
    return torch.ones(shape).cuda()


def will_assert(kernel, faulty=True):
    """For a kernel that asserts by itself on hardware, and that the stand-ins do not run."""
    if standin and faulty:
        standin.fail_next_kernel(ASSERT, kernel)


def tell(result):
    print("RESULT", json.dumps(result))


def main(functions):
    """`program.py NAME ARGUMENT...` calls a function, with `faulty` true if it takes that.

    "twins" calls every function that takes only `faulty`, with false.
    """
    twins = {
        name: function
        for name, function in functions.items()
        if inspect.isfunction(function)
        and function.__module__ == "__main__"
        and list(inspect.signature(function).parameters) == ["faulty"]
    }
    name, *arguments = sys.argv[1:]
    if name == "twins":
        for function in twins.values():
            function(False)
            torch.cuda.synchronize()
        tell(list(twins))
    else:
        functions[name](*[True] * (name in twins), *arguments)
        torch.cuda.synchronize()  # the last wait
