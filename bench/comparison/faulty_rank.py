"""`faulty_rank.py PROGRAM` runs a faulty program as one rank, and notes in `reached` when it gets to its fault."""

import ctypes
import importlib
import os
import pickle
import runpy
import signal
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

DUMP_REQUEST = Path("dump-now")
dumped_counts: set[int] = set()


def time_line(program: str, number: int) -> None:
    reached = os.open("reached", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def trace(frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
        if frame.f_code.co_filename != program:
            return None
        if event == "line" and frame.f_lineno == number:
            os.write(reached, f"{time.time()}\n".encode())
        return trace

    sys.settrace(trace)


def shorten_timeouts(seconds: float) -> None:
    c10d = dist.distributed_c10d
    c10d.default_pg_timeout = c10d.default_pg_nccl_timeout = timedelta(seconds=seconds)


def switch_on_detail() -> None:
    dist.set_debug_level_from_env()
    # From 2.8 on this logging crashes on Gloo: it takes DETAIL's wrapper for the group inside it.
    if torch.__version__ >= "2.8":
        dist.Logger.set_construction_data_and_log = lambda *_: None


def own_dump() -> Path:
    return Path(os.environ["TORCH_FR_DUMP_TEMP_FILE"] + os.environ["RANK"])


def dump_flight_recorder() -> None:
    c10d = torch._C._distributed_c10d
    dump = c10d._dump_nccl_trace if torch.cuda.is_initialized() else c10d._dump_fr_trace
    data = dump()
    # The time of a rank's file is when the recorder had all that it will have.
    if (count := len(pickle.loads(data).get("entries", []))) in dumped_counts:
        return
    unfinished = Path(f"unfinished-{os.getpid()}-{threading.get_native_id()}")
    unfinished.write_bytes(data)
    unfinished.replace(own_dump())
    dumped_counts.add(count)


dump_on_abort = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: dump_flight_recorder())


def arrange_dumps() -> None:
    """Gloo never dumps by itself. It aborts on its own thread, where a handler set by `signal` would come too late."""

    def dump_on_request() -> None:
        while not DUMP_REQUEST.exists():
            time.sleep(0.05)
        if not own_dump().exists():
            dump_flight_recorder()

    # The first dump with stacks imports it, and those seconds should not count against the recorder.
    importlib.import_module("torch._inductor.codecache")
    threading.Thread(target=dump_on_request, daemon=True).start()
    ctypes.CDLL(None).signal(signal.SIGABRT, dump_on_abort)


def main(program: str) -> None:
    if "RANK_TIMEOUT" in os.environ:
        shorten_timeouts(float(os.environ["RANK_TIMEOUT"]))
    if "TORCH_DISTRIBUTED_DEBUG" in os.environ:
        switch_on_detail()
    records = "TORCH_FR_BUFFER_SIZE" in os.environ and os.environ["WORLD_SIZE"] != "1"
    if records:
        arrange_dumps()
    time_line(program, int(os.environ["FAULT_LINE"]))
    try:
        runpy.run_path(program, run_name="__main__")
    except Exception:
        # As NCCL's watchdog asks every rank to dump when one times out.
        DUMP_REQUEST.touch()
        raise
    finally:
        if records:
            dump_flight_recorder()


if __name__ == "__main__":
    main(sys.argv.pop())
