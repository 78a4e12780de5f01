"""CUPTI adds the kernels that no hook sees, and gives way to any other client."""

import re
import sys

import pytest
from cuda_results import is_at, kernels_at, launches, told
from gpu import ON_HARDWARE, needs_standins
from harness import GUARD, guard, line_of

pytestmark = pytest.mark.gpu

PROGRAM = "cuda_cupti.py"
UNDER_NSIGHT = {"NSYS_PROFILING_SESSION_ID": 1}
UNDER_DEBUGGER = {"STANDIN_CUPTI_TAKEN": 1}


def state_of(job):
    return job.report()["ranks"][0]["cupti"]


def seen_at(job, marker, kind="kernel"):
    return [kernel for kernel in kernels_at(launches(job), line_of(PROGRAM, marker)) if kernel["kind"] == kind]


def text_report(job):
    return guard("report", GUARD_DIR=str(job.runs)).stdout


def test_kernels_loads_and_failed_calls_are_tied_to_their_lines(gpu_job):
    gpu_job.forked(PROGRAM, "work").wait().assert_healthy()
    product, (own,) = seen_at(gpu_job, "the product"), seen_at(gpu_job, "PyTorch's own kernel")
    assert product and "exp_kernel" in own["name"] and own["count"] == 1 and own["ran_for_ns"] is None
    (lookup,) = [source for source in launches(gpu_job) if is_at(source, line_of(PROGRAM, "the lookup"))]
    assert lookup["operation"] == "embedding of int64[2, 3] with float32[8, 8]"
    (failed,) = seen_at(gpu_job, "the failed call", "failed call")
    assert (failed["name"], failed["error"]) == ("cuModuleGetFunction", 1)
    assert "module load" in [k["kind"] for k in kernels_at(launches(gpu_job), line_of("cuda_custom.py", "the load"))]
    for words in (product[0]["name"][:40], line_of(PROGRAM, "the product"), lookup["operation"], "failed with error 1"):
        assert words in text_report(gpu_job)


def test_the_kernels_of_cublas_and_nccl_carry_their_operations_tensors(gpu_job):
    gpu_job.forked("cuda_ranks.py", 2, "products").wait().assert_healthy()
    text = text_report(gpu_job)
    for rank in range(2):
        product, reduction = (
            [source for source in launches(gpu_job, rank) if is_at(source, line_of("cuda_ranks.py", marker))][-1]
            for marker in ("the product", "the reduction")
        )
        assert reduction["operation"] == "all_reduce of float32[4, 1024], 16.0 KiB (2 ranks)"
        (kernel,) = [kernel for kernel in reduction["kernels"] if kernel["kind"] in ("kernel", "collective")]
        assert kernel["name"].startswith("ncclDevKernel") and kernel["count"] == 1
        assert reduction["operation"] in text and kernel["name"][:40] in text
        assert "float32[6, 16]" in (product["operation"] or "") and "float32[16, 32]" in product["operation"]
        assert product["operation"] in text


@pytest.mark.parametrize(
    ("variables", "state", "early", "late"),
    [
        ({}, "rare", True, False),
        ({"GUARD_CUPTI": "full"}, "full", True, True),
        ({"GUARD_CUPTI": "off"}, "off", False, False),
        ({"GUARD_MODE": "strict"}, "full", True, True),
        ({"GUARD_MODE": "strict", "GUARD_CUPTI": "off"}, "off", False, False),
    ],
)
def test_how_long_each_setting_listens(gpu_job, variables, state, early, late):
    gpu_job.forked(PROGRAM, "train", **variables).wait().assert_healthy()
    assert state_of(gpu_job) == state
    assert (bool(seen_at(gpu_job, "in the first step")), bool(seen_at(gpu_job, "in a later step"))) == (early, late)
    assert bool(kernels_at(launches(gpu_job), line_of("cuda_custom.py", "the load"))) == (state != "off")
    if not ON_HARDWARE:
        assert (told(gpu_job)["subscribed"], told(gpu_job)["callbacks"] > 0) == (state != "off", late)


def test_kernel_times_are_an_option(gpu_job):
    gpu_job.forked(PROGRAM, "work", GUARD_KERNEL_TIMES="on").wait().assert_healthy()
    product, own = seen_at(gpu_job, "the product")[-1], seen_at(gpu_job, "PyTorch's own kernel")[-1]
    assert product["ran_for_ns"] and own["ran_for_ns"] and product["last_ran_at_ns"] < own["last_ran_at_ns"]
    assert re.search(r" ran [\d.]+ .?s", text_report(gpu_job))


@pytest.mark.parametrize(("when", "times"), [("at_the_start", "off"), ("later", "off"), ("later", "on")])
def test_two_profiles_get_the_same_gpu_events_as_without_libguard(new_gpu_job, when, times):
    plain, guarded = (
        new_gpu_job().forked(PROGRAM, "profile", when, guarded=on, GUARD_KERNEL_TIMES=times).wait()
        for on in (False, True)
    )
    guarded.assert_healthy()
    assert told(guarded) == told(plain) and [len(events) > 3 for events in told(plain)] == [True, True]


@pytest.mark.parametrize(
    ("name", "variables", "state"),
    [
        ("taken_first", {}, "taken"),
        ("taken_later", {}, "yielded"),
        ("left_alone", UNDER_NSIGHT, "taken"),
        pytest.param("left_alone", UNDER_DEBUGGER, "taken", marks=needs_standins),
    ],
)
def test_everything_else_works_when_another_client_has_cupti(gpu_job, name, variables, state):
    assert gpu_job.forked(PROGRAM, name, **variables).wait().statuses == [1]
    assert gpu_job.finding["evidence"]["value"] == 7 and line_of(PROGRAM, "the loss") in gpu_job.printed
    assert state_of(gpu_job) == state
    assert seen_at(gpu_job, "the loss") and not seen_at(gpu_job, "unseen without CUPTI")
    assert not told(gpu_job), "the other client was refused, or libguard subscribed"


@pytest.mark.parametrize("situation", ["free", "nsight", pytest.param("taken", marks=needs_standins)])
def test_the_doctor_says_what_is_lost(gpu_job, situation):
    variables = {"free": {}, "nsight": UNDER_NSIGHT, "taken": UNDER_DEBUGGER}[situation]
    gpu_job.start(GUARD, "doctor", sys.executable, guarded=False, **variables).wait()
    said = " ".join(gpu_job.stdout.split())
    assert gpu_job.statuses == [0] and "CUDA is hooked" in said and "NCCL is hooked" in said, said + gpu_job.stderr
    assert {"free": "CUPTI works", "nsight": "NSYS_PROFILING_SESSION_ID", "taken": "CUPTI is taken"}[situation] in said
    assert ("do not list the kernels of cuBLAS" in said) == (situation != "free")
