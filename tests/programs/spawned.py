"""mp.spawn, with the address set only inside each rank. Arguments: the port, and rank 1's tensor size."""

import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank, port, size):
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=port)
    torch.nn.functional.embedding(torch.tensor([0]), torch.ones(1, 1))
    dist.init_process_group("gloo", rank=rank, world_size=2)
    dist.all_reduce(torch.ones(size if rank == 1 else 4))
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.spawn(work, args=(sys.argv[1], int(sys.argv[2])), nprocs=2)
