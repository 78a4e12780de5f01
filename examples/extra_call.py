"""Only rank 4 sees a spike in its loss, so only it calls the collective that logs one."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
pair, _ = dist.new_subgroups(2)
shard = torch.zeros(256)
weights = torch.zeros(256 * dist.get_world_size())


def log_spike(loss: torch.Tensor) -> None:
    dist.all_reduce(loss, group=pair)


def train_step(loss: torch.Tensor) -> None:
    dist.all_gather_into_tensor(weights, shard)
    dist.all_reduce(torch.zeros(8, 64), group=pair)
    if loss > 10:
        log_spike(loss)
    for gradients in weights.split(512):
        dist.all_reduce(gradients)


for step in range(20):
    if step % 3 == 0:
        dist.broadcast(shard, src=0)
    train_step(torch.tensor(50.0 if (dist.get_rank(), step) == (4, 11) else 2.0))
dist.destroy_process_group()
