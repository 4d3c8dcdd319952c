"""Measures gpuload on a real GPU, in about five minutes.

In this order, it reports the fused kernel against a copy of the bytes that it reads and writes,
NVDEC against software at three sizes, the share of a training step that loading costs, the upload
against the link, and the rate beside a CuPy baseline and the peers' GPU decoders.
Exits with 1 if a part fails, and with 2 if there is no real GPU.
"""

import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache, partial

from bench import dataset, options, race, report
from bench.card import card_name
from bench.contenders import ON_CUDA, OURS
from bench.race import Result
from bench.workloads import WORKLOADS, Setup

_BATCH_SIZE = 32
_MAX_WORKERS = 16
_PROBES = ("kernel", "decoding", "training", "stages")

Probe = tuple[str, Callable[[], Result], Callable[[Result], None]]  # It is run, and then shown.


def main() -> int:
    parser = options.parser(__doc__, ON_CUDA)
    workers = min(max(len(os.sched_getaffinity(0)) - 2, 1), _MAX_WORKERS)
    parser.set_defaults(workloads=["frames", "video"], workers=workers, rounds=3, seconds=1.2)
    parser.add_argument(
        "--probes",
        nargs="*",
        choices=_PROBES,
        default=_PROBES,
        metavar="NAME",
        help=" ".join(_PROBES),
    )
    args = parser.parse_args()
    card = card_name()
    if card is None:
        parser.exit(2, "bench.gpu needs an NVIDIA GPU and its driver; try bench.compare.\n")
    if "stand-in" in card.lower():
        parser.exit(2, f"bench.gpu refuses to time {card!r}: a stand-in says nothing of speed.\n")

    entrants = {name: ON_CUDA[name] for name in args.contenders}
    workloads = [WORKLOADS[name] for name in args.workloads]
    settings = {name: getattr(args, name) for name in ("workers", "rounds", "seconds")}
    results = report.header(args.footage, entrants, batch_size=_BATCH_SIZE, **settings)
    results["machine"]["gpu"] = card
    print(card)
    report.print_header(results)

    @cache
    def setups() -> list[Setup]:
        root = dataset.prepare(args.footage, (each.folder for each in workloads), args.data)
        return [Setup(each, root, args.workers, _BATCH_SIZE, "cuda") for each in workloads]

    failed = False
    for name, probe, show in _probes(args, setups) if OURS in entrants else ():
        if name.split()[0] in args.probes:
            results[name] = _probe(probe, show)
            report.save(results, args.json)
            failed |= results[name]["status"] == "failed"

    with race.hosting(entrants) as hosts:
        for setup in setups():
            name = setup.workload.name
            results["workloads"][name] = race.run(hosts, setup, args.rounds, args.seconds)
            report.print_workload(results, name)
            report.save(results, args.json)
    return int(failed or race.any_failed(results["workloads"]))


def _probes(args: Namespace, setups: Callable[[], list[Setup]]) -> Iterator[Probe]:
    """The most wanted come first, since the time on a card may run out."""
    from bench import gpu_decode, gpu_kernel, gpu_probes

    def decoding() -> Result:
        dataset.prepare(args.footage, (each for each, _ in gpu_decode.SIZES.values()), args.data)
        return gpu_decode.run(setups()[0], 2 * args.seconds)

    yield "kernel", gpu_kernel.run, gpu_kernel.show
    yield "decoding", decoding, gpu_decode.show
    for number, setup in enumerate(setups()):
        # Programs that read the JSON find the first workload's step under the plain name.
        name = f"training on {setup.workload.name}" if number else "training"
        yield name, partial(gpu_probes.training, setup, args.rounds, args.seconds), _show_training
    yield "stages", partial(gpu_probes.stages, setups()[0]), _show_stages


def _probe(run: Callable[[], Result], show: Callable[[Result], None]) -> Result:
    try:
        result = run()
    except Exception as error:  # Time on a GPU is scarce: keep what the other parts measured.
        traceback.print_exc()
        return {"status": "failed", "reason": f"{type(error).__name__}: {error}"}
    show(result)
    return {"status": "ok", **result}


def _show_stages(stages: Result) -> None:
    print(
        f"\nPer batch of {stages['workload']}, in the loader:\n"
        f"  kernel {stages['kernel_ms']:.3f} ms, {stages['kernel_over_device_copy']:.2f}x a "
        f"copy of the bytes read and written ({stages['device_copy_ms']:.3f} ms)\n"
        f"  copy to the trainer {stages['copy_to_trainer_ms']:.3f} ms\n"
        f"  upload {stages['upload_gb_per_s']:.1f} GB/s, {stages['upload_share_of_link']:.0%} "
        f"of a plain pinned copy ({stages['link_gb_per_s']:.1f} GB/s)"
    )


def _show_training(training: Result) -> None:
    print(
        f"\nA ViT-S's step on {training['workload']}, "
        f"which wants {training['clips_per_s_wanted']:.0f} clips/s:\n"
        f"  {training['resident_step_ms']['median']:.2f} ms on a resident batch, "
        f"{training['loaded_step_ms']['median']:.2f} ms from the loader: "
        f"{training['share_lost']:.1%} lost to loading (the target is under 1%)"
    )


if __name__ == "__main__":
    sys.exit(main())
