"""DistributedDataParallel that goes on from its last checkpoint, in the middle of an epoch.

    gpuload demo --write-data shapes
    python examples/ddp_resume.py shapes run --ranks 2

Stop it and run it again, with any number of ranks that divides the global batch: the remaining
steps get the same clips. It starts its own ranks, which talk over loopback. Under torchrun, call
`init_process_group(backend)` and then `train`.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing import start_processes

import gpuload
from gpuload import transforms as T

GLOBAL_BATCH = 8
SAVE_EVERY = 4


def train(data: str, folder: Path, steps: int, device: str) -> None:
    clips = gpuload.Clips(data, modalities=("flow",), frames=gpuload.Segments(2), flow_stack=1)
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Flatten(), nn.Linear(2 * 2 * 8 * 8, len(clips.classes)))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    checkpoint, step = folder / "checkpoint.pt", 0

    # No sampler and no rank: the loader asks the process group.
    with gpuload.Loader(
        clips,
        transforms=[T.RandomResizedCrop(8, scale=(0.7, 1))],
        batch_size=GLOBAL_BATCH // dist.get_world_size(),
        shuffle=True,
        drop_last=True,
        device=device,
        framework="torch",
    ) as loader:
        parts = {"model": model, "optimiser": optimiser, "loader": loader}
        if checkpoint.exists():
            saved = torch.load(checkpoint, map_location=device)
            step = saved["step"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])

        while step < steps:
            for batch in loader:
                loss = nn.functional.cross_entropy(model(batch["flow"]), batch["label"])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                step += 1

                total = loss.detach()
                dist.all_reduce(total)
                if dist.get_rank() == 0:
                    print(f"step {step}: loss {total.item() / dist.get_world_size():.4f}")
                if dist.get_rank() == 0 and step % SAVE_EVERY == 0:
                    states = {name: part.state_dict() for name, part in parts.items()}
                    torch.save(states | {"step": step}, folder / "unfinished.pt")
                    (folder / "unfinished.pt").replace(checkpoint)
                if step == steps:
                    break

    if dist.get_rank() == 0:
        torch.save(layers.state_dict(), folder / "model.pt")


def run_rank(rank: int, options: argparse.Namespace, store: str) -> None:
    on_gpus = torch.cuda.device_count() >= options.ranks
    if on_gpus:
        torch.cuda.set_device(rank)
    backend, device = ("nccl", f"cuda:{rank}") if on_gpus else ("gloo", "cpu")
    dist.init_process_group(backend, store, rank=rank, world_size=options.ranks)
    train(options.data, options.folder, options.steps, device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train on several ranks, with checkpoints.")
    parser.add_argument("data", help="the folder that `gpuload demo --write-data` made")
    parser.add_argument("folder", type=Path, help="for the checkpoint and the model")
    parser.add_argument("--ranks", type=int, default=2, choices=(1, 2, 4, 8))
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory() as meeting_place:
        # Forking is safe, since this process has not touched CUDA.
        arguments = options, f"file://{meeting_place}/store"
        start_processes(run_rank, arguments, options.ranks, start_method="fork")
