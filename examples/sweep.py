"""A sweep over learning rates, in which each batch is decoded once and copied to every trainer.

    gpuload demo --write-data shapes
    python examples/sweep.py shapes --rates 0.001 0.1 1

The trainers see the same clips, crops and order, so only the learning rate differs between them.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gpuload
from gpuload import transforms as T


def train(rank: int, rate: float, *, address: str, classes: int, epochs: int) -> float:
    """The mean loss of the last epoch."""
    import torch  # here, so that the server does not load it

    device = f"cuda:{rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = torch.nn.Linear(2, classes).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=rate)
    with gpuload.connect(address, rank=rank, device=device, framework="torch") as loader:
        for _ in range(epochs):
            losses = []
            for batch in loader:
                scores = model(batch["flow"].mean(dim=(2, 3, 4)))
                loss = torch.nn.functional.cross_entropy(scores, batch["label"])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                losses.append(loss.detach())
    return torch.stack(losses).mean().item()


def main(data: str, rates: list[float], epochs: int) -> None:
    clips = gpuload.Clips(data, modalities=("flow",), frames=gpuload.Segments(2), flow_stack=1)
    transforms = [T.RandomResizedCrop(16, scale=(0.7, 1)), T.Normalize(0, 0.02, field="flow")]
    loader = gpuload.Loader(clips, transforms=transforms, batch_size=8, shuffle=True)

    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/loader.sock"
        serve = partial(gpuload.serve, loader, address, trainers=len(rates), mode="broadcast")
        server = context.Process(target=serve)
        server.start()
        try:
            trial = partial(train, address=address, classes=len(clips.classes), epochs=epochs)
            with ProcessPoolExecutor(len(rates), context) as trainers:
                losses = list(trainers.map(trial, range(len(rates)), rates))
        finally:
            server.terminate()
            server.join()
    for rate, loss in zip(rates, losses, strict=True):
        print(f"rate {rate:g}: loss {loss:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Try several learning rates on one loader.")
    parser.add_argument("data", help="the folder that `gpuload demo --write-data` made")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.001, 0.1, 1.0])
    parser.add_argument("--epochs", type=int, default=3)
    main(**vars(parser.parse_args()))
