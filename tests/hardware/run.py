"""Probes the facts, runs the `gpu` tests and measures the overhead, on real GPUs and against a deadline."""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from processes import run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PACK = ROOT / "build-gpu"
CORES = len(os.sched_getaffinity(0))
PROBE_SECONDS = 40
# These time something, so they run with no other beside them.
LONE_PROBES = ("subscriber_is_cheap", "keeping_does_not_wait", "registering_does_not_wait")
# The machine may have no network, and no name that resolves.
OFFLINE = {
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
    "PET_LOCAL_ADDR": "127.0.0.1",
    "RES_OPTIONS": "timeout:1 attempts:1",
}
DESCRIBE = """
import sys, torch
from torch import cuda
cuda.init()
gpus = "%d x %s (sm_%d%d)" % (cuda.device_count(), cuda.get_device_name(), *cuda.get_device_capability())
nccl = ".".join(map(str, cuda.nccl.version()))
print(f"MACHINE {gpus}, PyTorch {torch.__version__}, NCCL {nccl}, Python {sys.version.split()[0]}")
"""


class Results:
    """Everything goes to the file. What is printed stays short, and ends with the summary."""

    def __init__(self, path, label):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("")
        self.path, self.label, self.summary, self.passed = path, label, [], True

    def keep(self, text):
        with self.path.open("a") as file:
            file.writelines(f"[{self.label}] {line}\n" for line in text.splitlines())

    def say(self, text):
        self.keep(text)
        print(*(f"[{self.label}] {line}" for line in text.splitlines()), sep="\n", flush=True)

    def conclude(self, passed, text):
        self.passed &= passed
        self.summary.append(f"{'ok    ' if passed else 'FAILED'} {text}")


def python_path(*folders):
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def tally(outcomes):
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common()) or "none ran"


def probe_facts(results, deadline, options):
    command = [sys.executable, HERE / "probes" / "probe.py"]
    facts = json.loads(run(command, PROBE_SECONDS, **options.device).output.splitlines()[-1])

    def probe(name):
        if (seconds := min(PROBE_SECONDS, deadline - time.monotonic())) <= 0:
            return "not run", "no time was left"
        ended = run([*command, name], seconds, **options.device)
        if found := re.search(r"^VERDICT (.*)$", ended.output, re.M):
            verdict, seen = json.loads(found[1])
        else:
            verdict, seen = (
                "probe failed",
                f"no answer in {seconds:.0f} s" if ended.status is None else f"it died with status {ended.status}",
            )
        results.keep(f"{name}: {facts[name]}\n    {verdict}: {seen}")
        if verdict in ("refuted", "probe failed"):
            results.keep(ended.output[-3000:])
        return verdict, seen

    verdicts = {name: probe(name) for name in LONE_PROBES}
    with ThreadPoolExecutor(min(CORES, 6)) as pool:
        others = [name for name in facts if name not in verdicts]
        verdicts |= zip(others, pool.map(probe, others), strict=True)
    bad = [name for name in facts if verdicts[name][0] not in ("confirmed", "not testable here")]
    for name in facts:
        verdict, seen = verdicts[name]
        is_telling = verdict != "confirmed" or name in LONE_PROBES
        results.say(f"{verdict:<18}{name}" + (f": {seen[:200]}" if is_telling else ""))
    results.conclude(not bad, f"facts: {tally(verdict for verdict, _ in verdicts.values())}")
    results.summary += [f"         {verdicts[name][0]}: {facts[name]}" for name in bad[:12]]


def run_tests(results, deadline, options):
    with tempfile.TemporaryDirectory(prefix="gpu", ignore_cleanup_errors=True) as directory:
        log = Path(directory, "outcomes")
        log.touch()
        command = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-p", "pytest_timeout", "-p", "outcomes"]
        command += ["-p", "no:cacheprovider", "-q", "--tb=short", "--durations=15", "-m", "gpu"]
        command += [f"-n{max(2, min(CORES // 2, 8))}", "--maxschedchunk=1", f"--basetemp={directory}/t"]
        ended = run(
            [*command, *options.pytest],
            deadline - time.monotonic(),
            PYTHONPATH=python_path(HERE, PACK / "python"),
            PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,
            LIBGUARD_TEST_HARDWARE="rehearsal" if options.rehearse else 1,
            LIBGUARD_TEST_OUTCOMES=log,
            LIBGUARD_TEST_PATIENCE=os.environ.get("LIBGUARD_TEST_PATIENCE", 80),
            TMPDIR=directory,
        )
        rows = [json.loads(line) for line in log.read_text().splitlines(keepends=True) if line.endswith("\n")]
    tests = {}
    for test, outcome, detail in rows:
        if outcome != "not run" or test not in tests:
            tests[test] = (outcome, detail)
    for test, (outcome, detail) in tests.items():
        results.keep(f"{outcome:<10}{test}\n{detail}")
    (results.keep if tests else results.say)(ended.output[-4000:])
    bad = [test for test, (outcome, _) in tests.items() if outcome in ("failed", "cut short")]
    late = "; time ran out" if ended.status is None else ""
    results.conclude(ended.status == 0, f"tests: {tally(outcome for outcome, _ in tests.values())}{late}")
    results.summary += [f"         {tests[test][0]}: {test.rpartition('/')[2]}" for test in bad[:20]]


def measure_overhead(results, deadline, options):
    seconds = deadline - time.monotonic()
    ended = run([sys.executable, ROOT / "bench" / "gpu.py", f"--seconds={seconds - 3:.0f}"], seconds, **options.device)
    results.keep(ended.output[:-4000])
    results.say(ended.output[-4000:])
    results.conclude(ended.status == 0, f"overhead: {'measured' if ended.status == 0 else 'not all measured'}")


# Each stage must end by this share of the time. What one leaves over goes to the next.
STAGES = {"facts": (probe_facts, 0.25), "tests": (run_tests, 0.79), "overhead": (measure_overhead, 1.0)}


def read_options():
    parser = argparse.ArgumentParser("scripts/test --gpu", description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--results", type=Path, help="the file for the full results")
    parser.add_argument("--seconds", type=float, default=560, help="the time for everything (default: 560)")
    parser.add_argument("--only", choices=STAGES, action="append", help="run this stage; may be repeated")
    parser.add_argument("--rehearse", action="store_true", help="use the stand-ins, which says nothing about hardware")
    options, options.pytest = parser.parse_known_args()
    options.results = options.results or PACK / ("rehearsal.txt" if options.rehearse else "results.txt")
    options.device = {}
    return options


def refuse(message):
    print(f"scripts/test --gpu: {message}", file=sys.stderr)
    sys.exit(2)


def describe_machine(options):
    library = Path(os.environ.setdefault("LIBGUARD_BUILD", str(PACK)), "libguard.so")
    if not library.exists():
        refuse(f"there is no {library}. Make it with scripts/test --pack-gpu on a machine with a network.")
    if options.rehearse:
        os.environ.setdefault("STANDIN_LIB", str(ROOT / "build-standin" / "lib"))
        options.device = {"PYTHONPATH": python_path(ROOT / "tests" / "standin" / "site")}
    else:
        os.environ.pop("STANDIN_LIB", None)
        if run([sys.executable, "-c", "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"], 60).status != 0:
            refuse("this machine has no usable NVIDIA GPU and driver. --rehearse runs over the stand-ins instead.")
    ended = run([sys.executable, "-c", DESCRIBE], options.seconds / 4, **options.device)
    if not (found := re.search(r"^MACHINE (.*)$", ended.output, re.M)):
        refuse(f"the PyTorch of {sys.executable} cannot use a GPU:\n{ended.output[-2000:]}")
    return found[1]


def main():
    began, options = time.monotonic(), read_options()
    os.environ.update(OFFLINE | dict(os.environ))
    machine = describe_machine(options)
    results = Results(options.results, "stand-in" if options.rehearse else "hardware")
    results.say(machine)
    doctor = [Path(os.environ["LIBGUARD_BUILD"], "guard"), "doctor", sys.executable]
    for name, (stage, share) in STAGES.items():
        if options.only and name not in options.only:
            continue
        results.say(f"== {name}, from {time.monotonic() - began:.0f} s")
        try:
            if name == "tests":
                results.keep(run(doctor, 20, **options.device).output)
            stage(results, began + options.seconds * (1 if options.only == [name] else share), options)
        except Exception as error:
            results.conclude(False, f"{name}: {error!r}")
    results.say("\n".join([f"== summary, after {time.monotonic() - began:.0f} s", machine, *results.summary]))
    results.say(f"{'PASSED' if results.passed else 'FAILED'}; the details are in {options.results}")
    if options.rehearse:
        results.say("This was a rehearsal over the stand-ins. It says nothing about hardware.")
    return 0 if results.passed else 1


if __name__ == "__main__":
    sys.exit(main())
