"""Rank 2 has a shorter batch than the others, and nobody pads before gathering."""

import torch
import torch.distributed as dist


def gather_logits(logits: torch.Tensor) -> list[torch.Tensor]:
    everyone = [torch.empty_like(logits) for _ in range(dist.get_world_size())]
    dist.all_gather(everyone, logits)
    return everyone


dist.init_process_group("gloo")
length = 198 if dist.get_rank() == 2 else 223
gather_logits(torch.zeros(4, length, 512, dtype=torch.bfloat16))
dist.destroy_process_group()
