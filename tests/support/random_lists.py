"""Random lists of transforms that take several passes."""

from gpuload import transforms as T


def random_list(rng):
    """`rng` is a `random.Random`."""

    def interpolation():
        return rng.choice(["nearest", "bilinear", "bicubic"])

    makers = [
        lambda: T.RandAugment(3, rng.randrange(31), interpolation=interpolation()),
        lambda: T.RandAugment.from_timm("rand-m30-mmax40-mstd101-p1", interpolation="random"),
        lambda: T.RandomAffine(180, (0.3, 0.3), (0.5, 2), 20, interpolation()),
        lambda: T.RandomRotation(180, interpolation(), expand=True),
        lambda: T.RandomResizedCrop(rng.randrange(1, 50), interpolation=interpolation()),
        lambda: T.GaussianBlur(rng.choice([3, 23])),
        lambda: T.Pad(rng.randrange(9), 7, rng.choice(["constant", "edge", "reflect"])),
        lambda: T.ColorJitter(0.3, 0.3),
        T.RandomHorizontalFlip,
        T.RandomVerticalFlip,
    ]
    return [rng.choice(makers)() for _ in range(rng.randrange(2, 6))]
