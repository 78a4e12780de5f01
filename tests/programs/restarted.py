"""Under torchrun, rank 1 fails in the first attempt only."""

import os

import torch
import torch.distributed as dist

attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
store, rank, size = next(dist.rendezvous("env://"))
# Gloo would otherwise read the last attempt's addresses.
dist.init_process_group("gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=size)
# The attempts differ, so that one taken for the other is a mismatch.
dist.all_reduce(torch.ones(1 + int(attempt)))
if (rank, attempt) == (1, "0"):
    raise KeyError("missing column")
dist.barrier()
dist.destroy_process_group()
