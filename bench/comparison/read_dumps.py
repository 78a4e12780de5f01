"""`read_dumps.py DIRECTORY RANKS CULPRIT` runs torchfrtrace on the dumps, and prints the seconds that it took."""

import pickle
import sys
import time
from pathlib import Path
from typing import Any

from torch.distributed.flight_recorder import fr_trace

NCCL_NAMES = {"barrier": "all_reduce_barrier"}


def disguise_as_nccl(path: Path, ranks: int) -> None:
    """torchfrtrace 2.11 fails on Gloo's dumps: it knows neither the backend, nor groups listed with no name."""
    dump = pickle.loads(path.read_bytes())
    latest_group = dump["pg_config"].pop("", None)
    for entry in dump.setdefault("entries", []):
        name = entry["profiling_name"].partition(":")[2]
        entry["profiling_name"] = f"nccl:{NCCL_NAMES.get(name, name)}"
        group, description = entry["process_group"]
        if latest_group:
            members = str(list(range(ranks))) if description == "default_pg" else latest_group["ranks"]
            dump["pg_config"][group] = {"name": group, "desc": description, "ranks": members}
    path.write_bytes(pickle.dumps(dump))


def read_last(culprit: str) -> None:
    """torchfrtrace blames whoever differs from the dump that happens to be listed first. This is its luckiest order."""
    read_dir = fr_trace.read_dir

    def read_in_order(options: object) -> tuple[dict[str, Any], str]:
        dumps, version = read_dir(options)
        return {
            name: dumps[name] for name in sorted(dumps, key=lambda name: (name == f"rank_{culprit}", name))
        }, version

    fr_trace.read_dir = read_in_order


def main(directory: str, ranks: int, culprit: str) -> None:
    read_last(culprit)
    for path in Path(directory).iterdir():
        disguise_as_nccl(path, ranks)
    start = time.monotonic()
    try:
        fr_trace.main([directory, "--prefix", "rank_", "--allow-incomplete-ranks"])
    finally:
        print(time.monotonic() - start)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
