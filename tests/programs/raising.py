"""`raising.py WRAPPER [LAUNCHER]`: rank 1 raises in its third step, inside a wrapper that may catch that."""

import contextlib
import logging
import multiprocessing
import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def label_of(row):
    return row["label"]  # raises


def train():
    for step in range(5):
        label_of({} if (dist.get_rank(), step) == (1, 2) else {"label": 0})
        dist.all_reduce(torch.ones(4))


def prints_and_exits():
    try:
        train()
    except Exception as error:
        print("failed:", error)
        sys.exit(1)


def exits_and_cleans_up():
    try:
        prints_and_exits()
    finally:
        dist.destroy_process_group()


def exits_at_once():
    try:
        train()
    except Exception:
        os._exit(1)


def logs_and_returns():
    try:
        train()
    except Exception:
        logging.exception("failed")
        return 1


def recovers_and_exits_later():
    try:
        label_of({})
    except KeyError:
        logging.exception("skipped")
        with contextlib.suppress(SystemExit):
            sys.exit(1)
    dist.all_reduce(torch.ones(4))
    if dist.get_rank() == 1:
        return 3
    dist.all_reduce(torch.ones(4))


def work(rank, wrapper):
    dist.init_process_group("gloo", rank=rank, world_size=3)
    sys.exit(globals()[wrapper]())


if __name__ == "__main__":
    wrapper, *launcher = sys.argv[1:]
    if launcher == ["spawn"]:
        mp.start_processes(work, (wrapper,), nprocs=3, start_method="fork")
    elif launcher == ["multiprocessing"]:
        for rank in range(3):
            multiprocessing.get_context("fork").Process(target=work, args=(rank, wrapper)).start()
    else:
        work(int(os.environ["RANK"]), wrapper)
