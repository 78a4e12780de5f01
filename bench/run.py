"""Measures what libguard adds, by running the same work with and without it. Run it through scripts/bench."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
LIBRARY = str(BUILD / "libguard.so")


def run_ranks(directory: str, preload: list[str], *arguments: str, **variables: str) -> float:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | variables | {"LD_PRELOAD": ":".join(preload), "GUARD_DIR": directory}
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, str(HERE / "rank.py"), *arguments]
    errors = subprocess.DEVNULL if arguments[0] == "hang" else None
    ranks = [
        subprocess.Popen(command, env=environment | {"RANK": rank}, stdout=subprocess.PIPE, stderr=errors)
        for rank in "01"
    ]
    try:
        return [float(rank.communicate(timeout=600)[0].split()[-1]) for rank in ranks][0]
    finally:
        for rank in ranks:
            rank.kill()


def added(name: str, preload: list[str], **variables: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        guarded = run_ranks(directory, [LIBRARY, *preload], name, **variables)
        return guarded - run_ranks(directory, preload, name, **variables)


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


def main() -> int:
    null_gloo = [str(BUILD / "libnull_gloo.so")]
    results = [
        show("all_reduce, 5th percentile", added("collective", null_gloo, PERCENTILE="5"), "ns", 500),
        show("all_reduce, median", added("collective", null_gloo, PERCENTILE="50"), "ns"),
        show("index_select, 5th percentile", added("index", [], PERCENTILE="5"), "ns"),
        show("starting /bin/true", start_up_ms(), "ms", 2),
        show("resident memory after 12,000 steps", added("memory", [], STEPS="12000"), "MiB", 8),
        show("resident memory after 36,000 steps", added("memory", [], STEPS="36000"), "MiB", 8),
        show("time to report a deadlock", seconds_to_report("deadlock"), "s", 5),
        show("time to report a lost rank", seconds_to_report("rank-lost"), "s", 5),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
