"""Measures the load on a real TCPStore, and the time to a verdict, for jobs of many simulated nodes.

Run it through `scripts/bench --scale [RANKS...]`.
"""

import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from torch.distributed import TCPStore

BUILD = Path(os.environ.get("LIBGUARD_BUILD", Path(__file__).resolve().parents[1] / "build"))
SIZES = (64, 256, 1024, 4096, 16384)
TROUBLES = ("mismatch", "silent-mismatch", "deadlock", "lost-rank")
STEADY = ("requests_per_second", "bytes_per_second", "server_share")
FOR_VERDICT = ("bytes_for_verdict", "memory_for_verdict")


class Probe(threading.Thread):
    """The job's own use of the store: a write and a read, a hundred times a second."""

    def __init__(self, port: int) -> None:
        super().__init__()
        self.client = TCPStore("127.0.0.1", port)
        self.times: list[float] = []
        self.is_over = False
        self.start()

    def run(self) -> None:
        while not self.is_over:
            start = time.perf_counter()
            self.client.set("probe", "value")
            self.client.get("probe")
            self.times.append(time.perf_counter() - start)
            time.sleep(0.01)

    def finish(self) -> list[float]:
        self.is_over = True
        self.join()
        return self.times


def host_store() -> TCPStore:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The server looks up each client's name, and only an IPv4 client's is in /etc/hosts.
    listener = socket.create_server(("127.0.0.1", 0))
    return TCPStore("127.0.0.1", listener.getsockname()[1], is_master=True, master_listen_fd=listener.detach())


def simulate(ranks: int, trouble: str, *options: str, niceness: int = 19) -> dict[str, Any]:
    store = host_store()
    with tempfile.TemporaryDirectory() as directory:
        # Real nodes do not take the store's cores from it.
        command = ["nice", f"-n{niceness}", str(BUILD / "many_nodes"), f"--port={store.port}"]
        command += [f"--directory={directory}", f"--ranks={ranks}", f"--trouble={trouble}", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as nodes:
            assert nodes.stdout is not None
            nodes.stdout.readline()
            probe, busy = Probe(store.port), server_seconds()
            start = time.monotonic()
            nodes.stdout.readline()
            share = (server_seconds() - busy) / (time.monotonic() - start)
            steady = {"round_trips": probe.finish(), "server_share": share, "keys": store.num_keys()}
            result: dict[str, Any] = json.load(nodes.stdout)
    return result | steady


def server_seconds() -> float:
    """CPU time of the store's own thread."""
    threads = [task for task in Path("/proc/self/task").iterdir() if "tcpstore" in (task / "comm").read_text()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in threads) / 1e9


def spread(times: list[float]) -> str:
    return f"{statistics.median(times) * 1e6:.0f} µs, {statistics.quantiles(times, n=100)[98] * 1e3:.1f} ms"


def main() -> None:
    store = host_store()
    probe = Probe(store.port)
    time.sleep(10)
    print(f"The job's own set and get, median and 99th percentile, with no libguard: {spread(probe.finish())}\n")
    columns = ["Ranks", "Requests/s", "MB/s", "Store's core", "Set and get", *TROUBLES, "MB a verdict", "MB of memory"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for ranks in [int(size) for size in sys.argv[1:]] or SIZES:
        results = [simulate(ranks, trouble) for trouble in TROUBLES]
        for result in results:
            if len(result["reports"]) != 1 or "error[" not in result["reports"][0]:
                sys.exit(f"{ranks} ranks did not get their one report: {result['reports']}")
        typical = {name: statistics.median(result[name] for result in results) for name in STEADY}
        cells = [f"{ranks:,}", f"{typical['requests_per_second']:,.0f}", f"{typical['bytes_per_second'] / 1e6:.2f}"]
        cells += [f"{typical['server_share']:.1%}", spread([t for result in results for t in result["round_trips"]])]
        cells += [f"{result['seconds_to_verdict']:.1f} s" for result in results]
        cells += [f"{max(result[name] for result in results) / 1e6:,.0f}" for name in FOR_VERDICT]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
