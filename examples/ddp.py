"""PyTorch DDP that ends with the same weights however often it is stopped.

allot run --replicas 2 -- torchrun ddp.py
"""

import argparse
import time

import torch
import torch.distributed as dist

import allot

job = allot.ThisJob()

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--pause", type=float, default=0.05, help="seconds, in the place of a larger model")
options = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
optimiser, step = torch.optim.Adam(model.parameters(), lr=0.01), 0

if (job.checkpoint_dir / "state.pt").exists():
    state = torch.load(job.checkpoint_dir / "state.pt")
    model.load_state_dict(state["model"])
    optimiser.load_state_dict(state["optimiser"])
    step = state["step"]
replicated = torch.nn.parallel.DistributedDataParallel(model)
print(f"attempt {job.attempt} begins at step {step}")


def any_rank_must_stop():
    """The signal reaches the ranks at different moments, and they must all stop after the same step."""
    flag = torch.tensor(int(job.must_stop))
    dist.all_reduce(flag, dist.ReduceOp.MAX)
    return bool(flag)


while step < options.steps and not any_rank_must_stop():
    # A batch depends only on the step and the rank, so no loader's position has to be saved.
    batch = torch.randn(32, 16, generator=torch.Generator().manual_seed(step * dist.get_world_size() + rank))
    loss = torch.nn.functional.mse_loss(replicated(batch), batch.sin().sum(1, keepdim=True))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    step += 1
    time.sleep(options.pause)
    if rank == 0 and step % 10 == 0:
        print(f"step {step}, loss {loss.item():.4f}")

if rank == 0:
    with job.saving("state.pt") as path:
        torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, path)
    if step == options.steps:
        torch.save(model.state_dict(), "weights.pt")  # `allot fetch` brings this back.
dist.barrier()
dist.destroy_process_group()
