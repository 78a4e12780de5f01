"""Times `guard report` on the run of a large made-up job, whose rings of calls and kernels are all full.

Run it through scripts/bench --report. It needs about 1 MB in TMPDIR for each rank. The files have just been
written, so they are read from the page cache.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ.get("LIBGUARD_BUILD", Path(__file__).resolve().parents[1] / "build"))
STEPS = 130
FORMS = {"text": [], "JSON": ["--json"], "HTML": ["--html", "-"]}
EXPECTED = {"mismatch": b"gathers a different shape", "hang": b"while it was stuck"}


def measure(run: str, trouble: str, form: str) -> str:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([BUILD / "guard", "report", run, *FORMS[form]], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        size = output.seek(0, os.SEEK_END)
        output.seek(max(size - (1 << 20), 0))
        if process.returncode not in (0, 1) or EXPECTED[trouble] not in output.read():
            sys.exit(f"guard report did not find the {trouble} (exit status {process.returncode})")
    cpu = usage.ru_utime + usage.ru_stime
    return f"{elapsed:.1f} s | {cpu:.1f} s | {usage.ru_maxrss / 1024:.0f} MiB | {size / 1024:,.0f} KiB"


def main() -> None:
    ranks = sys.argv[1] if len(sys.argv) > 1 else "4096"
    print(f"| {ranks} ranks as | Fault | Form | Elapsed | CPU | Memory | Output |\n" + "|---" * 7 + "|")
    for source in ("journals", "nodes"):
        for trouble in EXPECTED:
            with tempfile.TemporaryDirectory() as run:
                subprocess.run([BUILD / "big_run", run, ranks, str(STEPS), trouble, source], check=True)
                for form in FORMS:
                    print(f"| {source} | {trouble} | {form} | {measure(run, trouble, form)} |", flush=True)


if __name__ == "__main__":
    main()
