"""A small policy learns a robot's next actions from its cameras and its state.

    hf download --repo-type dataset lerobot/pusht --local-dir pusht
    python examples/policy.py pusht

Any LeRobot data set with `observation.state` and `action` will do.
"""

import argparse

import torch
from torch import nn

import gpuload
from gpuload import transforms as T

CHUNK = 4  # actions that are predicted at once


class Policy(nn.Module):
    def __init__(self, cameras: list[str], actions: int) -> None:
        super().__init__()
        self.cameras = cameras
        self.eye = nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.ReLU(), nn.Flatten())
        self.head = nn.LazyLinear(CHUNK * actions)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        seen = [self.eye(batch[camera]) for camera in self.cameras]
        joined = torch.cat([*seen, batch["observation.state"].float()], dim=1)
        return self.head(joined).unflatten(1, (CHUNK, -1))


def main(root: str, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    fps = gpuload.LeRobot(root, cameras=()).fps
    robot = gpuload.LeRobot(root, delta_timestamps={"action": [n / fps for n in range(CHUNK)]})
    transforms = [T.RandomResizedCrop(32, scale=(0.8, 1)), T.Normalize(0.5, 0.5)]
    options = {"batch_size": 16, "shuffle": True, "device": device, "framework": "torch"}

    torch.manual_seed(0)
    with gpuload.Loader(robot, transforms=transforms, **options) as loader:
        model = Policy(robot.cameras, next(iter(loader))["action"].shape[-1]).to(device)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        for epoch in range(epochs):
            losses = []
            for batch in loader:
                errors = (model(batch) - batch["action"]).abs().mean(dim=-1)
                loss = errors[~batch["action_is_pad"]].mean()  # none past an episode's end
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                losses.append(loss.detach())
            print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a policy on a LeRobot data set.")
    parser.add_argument("root", help="the folder or URL that holds meta/ and data/")
    parser.add_argument("--epochs", type=int, default=10)
    main(**vars(parser.parse_args()))
