"""Sums a number over all ranks at each step, and resumes from the last step that was saved."""

import socket
from pathlib import Path

import torch
import torch.distributed as dist
from progress import wait_for_preemption

dist.init_process_group("gloo")
rank, saved = dist.get_rank(), Path("state.pt")
first, total = torch.load(saved) if saved.exists() else (0, 0)
for step in range(first, 10):
    if step == 5:
        wait_for_preemption(".", rank)
    dist.all_reduce(part := torch.tensor(rank + 1))
    total += int(part)
    if rank == 0:
        torch.save((step + 1, total), saved)
print(f"{socket.gethostname()} went from step {first} to a total of {total}")
dist.destroy_process_group()
