"""A CuPy trainer that its own producer feeds through a `SharedBuffer`, with no `Loader`.

    python examples/own_producer.py
    python examples/own_producer.py --device cpu

The producer makes batches on the GPU and copies them into memory that the trainer owns. With
`--device cpu` the same code runs on NumPy and shared memory.
"""

import argparse
import importlib
import multiprocessing

import gpuload

BATCH, FEATURES = 256, 32


def framework_for(device: str) -> str:
    return "numpy" if device == "cpu" else "cupy"


def produce(address: str, device: str, steps: int) -> None:
    """Noisy samples of a linear function, which only this process knows."""
    xp = importlib.import_module(framework_for(device))
    rng = xp.random.default_rng(0)
    truth = xp.linspace(-1, 1, FEATURES, dtype=xp.float32)
    with gpuload.SharedBuffer.attach(address, device=device) as writer:
        for _ in range(steps):
            x = rng.standard_normal((BATCH, FEATURES), dtype=xp.float32)
            noise = 0.1 * rng.standard_normal(BATCH, dtype=xp.float32)
            writer.put({"x": x, "y": (x * truth).sum(axis=1) + noise})


def main(device: str, steps: int) -> None:
    framework = framework_for(device)
    weights = importlib.import_module(framework).zeros(FEATURES, dtype="float32")
    fields = {"x": ((BATCH, FEATURES), "float32"), "y": (BATCH, "float32")}
    with gpuload.SharedBuffer(fields, device=device, framework=framework) as buffer:
        # A forked child could not use CUDA.
        context = multiprocessing.get_context("spawn")
        producer = context.Process(target=produce, args=(buffer.address, device, steps))
        producer.start()
        for step, batch in enumerate(buffer, 1):  # ends when the writer closes
            error = (batch["x"] * weights).sum(axis=1) - batch["y"]
            weights -= 0.1 * (batch["x"] * error[:, None]).mean(axis=0)
            if step == 1 or step % 20 == 0:
                print(f"step {step}: loss {float((error**2).mean()):.4f}")
    producer.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit a line to batches from another process.")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--steps", type=int, default=100)
    main(**vars(parser.parse_args()))
