"""Starts real jobs under libguard, reads their reports, and leaves no process behind."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LIBGUARD_BUILD", ROOT / "build"))
GUARD = BUILD / "guard"
LIBRARY = BUILD / "libguard.so"
PROGRAMS = ROOT / "tests" / "programs"
PATIENCE = 180
MEMORY_CAP = 6 << 30


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *arguments):
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}", *arguments]


def line_of(program, marker):
    """`file:line` of the one line of a test program that ends with `# marker`."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}")]
    return f"{Path(program).name}:{number}"


def guard(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GUARD_")}
    command = [GUARD, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=environment | variables)


def limit_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Job:
    """One or more commands that share their output and a GUARD_DIR."""

    def __init__(self, directory):
        directory.mkdir()
        self.directory = directory
        self.runs = directory / "runs"
        # Sockets are made here, and their paths must be short.
        self.temporary = tempfile.TemporaryDirectory(prefix="job")
        self.processes = []
        self.mark = f"LIBGUARD_TEST_JOB={directory}"

    def start(self, *command, guarded=True, stderr=None, **variables):
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GUARD_") and name not in ("LD_PRELOAD", "NO_COLOR")
        }
        environment |= {"GUARD_DIR": self.runs, "LIBGUARD_TEST_JOB": self.directory, "TMPDIR": self.temporary.name}
        environment |= {"OMP_NUM_THREADS": 1, "PYTHONUNBUFFERED": 1, "HF_HUB_OFFLINE": 1, "CUDA_VISIBLE_DEVICES": ""}
        if guarded:
            environment["LD_PRELOAD"] = LIBRARY
        with open(self.directory / "stdout", "a") as out, open(self.directory / "stderr", "a") as err:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.directory,
                env={name: str(value) for name, value in (environment | variables).items()},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err if stderr is None else stderr,
                preexec_fn=limit_resources,
            )
        self.processes.append(process)
        return self

    def python(self, program, *arguments, **options):
        return self.start(sys.executable, PROGRAMS / program, *arguments, **options)

    def ranks(self, count, program, *arguments, unguarded=(), **options):
        """Separate processes with a launcher's variables, and no launcher to end them."""
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": count}
        for rank in range(count):
            self.python(program, *arguments, guarded=rank not in unguarded, RANK=rank, **address, **options)
        return self

    def wait(self):
        try:
            for process in self.processes:
                process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the job did not end:\n{self.stderr}") from None
        return self

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while True:
            running = any(process.poll() is None for process in self.processes)
            if text in self.stderr or text in self.stdout:
                return self
            assert running and time.monotonic() < deadline, f"no {text!r} in:\n{self.stderr}"
            time.sleep(0.05)

    def pids(self):
        """Every process that this job started, however it has detached itself."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in (entry / "environ").read_bytes().split(b"\0"):
                    found.append(int(entry.name))
        return found

    def kill(self):
        while pids := self.pids():
            for stage in (signal.SIGSTOP, signal.SIGKILL):
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, stage)
            time.sleep(0.02)
        return self.wait()

    @property
    def stdout(self):
        return (self.directory / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.directory / "stderr").read_text(errors="replace")

    @property
    def statuses(self):
        """Of each rank, whether it was started here or forked by the program."""
        forked = re.search(r"STATUSES (.*)$", self.stdout, re.M)
        return json.loads(forked[1]) if forked else [process.returncode for process in self.processes]

    @property
    def printed(self):
        """The one report that the job printed, up to its last line."""
        reports = re.findall(r"^libguard: \w+\[.*?\n  more: .*?$", self.stderr, re.M | re.S)
        assert len(reports) == 1 and self.stderr.count("libguard: ") == 1, self.stderr
        return reports[0]

    @property
    def prose(self):
        """The printed report with its line breaks taken out, for matching wrapped advice."""
        return " ".join(self.printed.split())

    def report(self):
        result = guard("report", "--json", GUARD_DIR=str(self.runs))
        report = json.loads(result.stdout)
        assert result.returncode == int(any(found["severity"] == "error" for found in report["findings"]))
        return report

    @property
    def finding(self):
        findings = self.report()["findings"]
        assert len(findings) == 1, f"{findings}\n{self.stderr}"
        return findings[0]

    def assert_healthy(self):
        assert set(self.statuses) == {0}, self.stderr
        assert "libguard" not in self.stderr + self.stdout, self.stderr
        for run in self.runs.glob("run-*"):
            assert json.loads(guard("report", "--json", run).stdout)["findings"] == []
