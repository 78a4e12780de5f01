"""Starts the ranks of a benchmark."""

import os
import socket
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("LIBGUARD_BUILD", HERE.parent / "build"))
LIBRARY = str(BUILD / "libguard.so")
STANDINS = {
    "PYTHONPATH": str(HERE.parent / "tests" / "standin" / "site"),
    "STANDIN_LIB": os.environ.get("STANDIN_LIB", str(HERE.parent / "build-standin" / "lib")),
    "CUDA_VISIBLE_DEVICES": "0,1",
}


def has_standins() -> bool:
    return os.path.isdir(STANDINS["STANDIN_LIB"])


def rank_environments(ranks: int, directory: str, variables: dict[str, str]) -> list[dict[str, str]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks), "GUARD_DIR": directory}
    return [os.environ | job | {"OMP_NUM_THREADS": "1"} | variables | {"RANK": str(rank)} for rank in range(ranks)]
