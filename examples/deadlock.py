"""Every rank sends to the next before it receives, so no send ever ends."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
activations = torch.zeros(4, 16)
dist.send(activations, dst=(rank + 1) % size)
dist.recv(activations, src=(rank - 1) % size)
dist.destroy_process_group()
