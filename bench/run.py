"""Measures what libguard adds, by running the same work with and without it. Run it through scripts/bench."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("LIBGUARD_BUILD", HERE.parent / "build"))
LIBRARY = str(BUILD / "libguard.so")
NULL_GLOO = str(BUILD / "libnull_gloo.so")
NULL_CUDA = str(BUILD / "libnull_cuda.so")
STANDINS = {
    "PYTHONPATH": str(HERE.parent / "tests" / "standin" / "site"),
    "STANDIN_LIB": os.environ.get("STANDIN_LIB", str(HERE.parent / "build-standin" / "lib")),
    "CUDA_VISIBLE_DEVICES": "0,1",
}


def run_ranks(directory: str, preload: list[str], *arguments: str, **variables: str) -> float:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = (
        os.environ | {"BACKEND": "gloo"} | variables | {"LD_PRELOAD": ":".join(preload), "GUARD_DIR": directory}
    )
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, str(HERE / "rank.py"), *arguments]
    errors = subprocess.DEVNULL if arguments[0] == "hang" else None
    ranks = [
        subprocess.Popen(command, env=environment | {"RANK": rank}, stdout=subprocess.PIPE, stderr=errors)
        for rank in ("01" if environment["BACKEND"] else "0")
    ]
    try:
        return [float(rank.communicate(timeout=600)[0].split()[-1]) for rank in ranks][0]
    finally:
        for rank in ranks:
            rank.kill()


def added(preload: list[str], *arguments: str, runs: int = 1, **variables: str) -> float:
    """One process can be slower than the next for all its life, so of several runs the fastest counts."""
    guarded, plain = [], []
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(runs):
            guarded.append(run_ranks(directory, [LIBRARY, *preload], *arguments, **variables))
            plain.append(run_ranks(directory, preload, *arguments, **variables))
    return min(guarded) - min(plain)


def added_over_null_cuda(*arguments: str) -> float:
    return added([NULL_CUDA], *arguments, runs=3, BACKEND="", GUARD_CUPTI="off", PERCENTILE="5", **STANDINS)


def added_over_nccl(name: str, **variables: str) -> float:
    return added([], name, runs=1, BACKEND="nccl", **variables, **STANDINS)


def start_up_ms() -> float:
    def start(environment: dict[str, str]) -> float:
        begin = time.perf_counter()
        os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
        return (time.perf_counter() - begin) * 1000

    return statistics.median(start({"LD_PRELOAD": LIBRARY}) - start({}) for _ in range(500))


def seconds_to_report(check: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        began = run_ranks(directory, [LIBRARY], "hang", check)
        return next(Path(directory).glob(f"run-*/{check}-*.finding")).stat().st_mtime - began


def show(name: str, value: float, unit: str, budget: float | None = None) -> bool:
    within = budget is None or value <= budget
    verdict = "" if budget is None else f"{'within' if within else 'OVER'} {budget:g} {unit}"
    print(f"{name:<46}{value:8.{0 if unit == 'ns' else 2}f} {unit:<5}{verdict}", flush=True)
    return within


# Each name has rows of a title, a measurement, a unit and a budget.
BENCHMARKS: dict[str, list[tuple[str, Callable[[], float], str, float | None]]] = {
    "collective": [
        ("all_reduce, 5th percentile", lambda: added([NULL_GLOO], "collective", PERCENTILE="5"), "ns", 500),
        ("all_reduce, median", lambda: added([NULL_GLOO], "collective", PERCENTILE="50"), "ns", None),
    ],
    "index": [("index_select, 5th percentile", lambda: added([], "index", PERCENTILE="5"), "ns", None)],
    "start": [("starting /bin/true", start_up_ms, "ms", 2)],
    "memory": [
        ("resident memory after 12,000 steps", lambda: added([], "memory", STEPS="12000"), "MiB", 8),
        ("resident memory after 36,000 steps", lambda: added([], "memory", STEPS="36000"), "MiB", 8),
    ],
    "hang": [
        ("time to report a deadlock", lambda: seconds_to_report("deadlock"), "s", 5),
        ("time to report a lost rank", lambda: seconds_to_report("rank-lost"), "s", 5),
    ],
    "launch": [
        ("launch without CUPTI, 5th percentile", lambda: added_over_null_cuda("launch", "0"), "ns", 50),
        ("the same with cudaGetLastError", lambda: added_over_null_cuda("launch", "1"), "ns", None),
    ],
    "cuda-index": [("CUDA index_select, 5th percentile", lambda: added_over_null_cuda("cuda_index"), "ns", 2000)],
    "nccl": [
        (
            "NCCL all_reduce, 5th percentile",
            lambda: added_over_nccl("nccl", GUARD_CUPTI="off", PERCENTILE="5"),
            "ns",
            None,
        )
    ],
    "cuda-memory": [
        ("resident memory after 12,000 NCCL steps", lambda: added_over_nccl("cuda_memory", STEPS="12000"), "MiB", 8)
    ],
}
OVER_STANDINS = ("launch", "cuda-index", "nccl", "cuda-memory")


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in BENCHMARKS]:
        print(f"There is no benchmark {unknown[0]}. Choose from: {' '.join(BENCHMARKS)}", file=sys.stderr)
        return 2
    if not os.path.isdir(STANDINS["STANDIN_LIB"]):
        if set(names) & set(OVER_STANDINS):
            print(f"These need the stand-ins, and PyTorch for CUDA 13: {' '.join(OVER_STANDINS)}", file=sys.stderr)
            return 2
        names = names or [name for name in BENCHMARKS if name not in OVER_STANDINS]
    rows = [row for name in names or BENCHMARKS for row in BENCHMARKS[name]]
    results = [show(title, measure(), unit, budget) for title, measure, unit, budget in rows]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
