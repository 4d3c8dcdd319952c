"""Each operation by OpenCV's quickest call, a frame at a time so that it stays in the cache."""

import cv2
import numpy as np

from bench.augment_race import work
from bench.peers._pixels import planar
from bench.workloads import HEIGHT, SIZE, WIDTH, Job, Workload

_GREY = np.float32([0.2989, 0.587, 0.114])
_BLUR = np.float32([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
_CENTRE = np.float32([[0, 0, 0], [0, 1, 0], [0, 0, 0]])
_LEVELS = np.arange(256)
_SOLARIZED = np.uint8(np.where(_LEVELS < work.THRESHOLD, _LEVELS, 255 - _LEVELS))
_ROUND_DOWN = -0.499  # as torchvision does


def _warp(image: np.ndarray, name: str, sign: int) -> np.ndarray:
    slope = -sign * work.SHEAR
    if name == "Rotate":
        matrix = cv2.getRotationMatrix2D(
            ((WIDTH - 1) / 2, (HEIGHT - 1) / 2), sign * work.DEGREES, 1
        )
    elif name == "ShearX":
        matrix = np.array([[1, slope, slope / 2], [0, 1, 0]])
    else:
        matrix = np.array([[1, 0, 0], [slope, 1, slope / 2]])
    return cv2.warpAffine(image, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_NEAREST)


def _translate(image: np.ndarray, name: str, sign: int) -> np.ndarray:
    x, y = (int(work.SHIFT * WIDTH), 0) if name == "TranslateX" else (0, int(work.SHIFT * HEIGHT))
    if sign > 0:
        return cv2.copyMakeBorder(image[: HEIGHT - y, : WIDTH - x], y, 0, x, 0, cv2.BORDER_CONSTANT)
    return cv2.copyMakeBorder(image[y:, x:], 0, y, 0, x, cv2.BORDER_CONSTANT)


def _operate(image: np.ndarray, name: str, sign: int) -> np.ndarray:
    factor = 1 + sign * work.CHANGE
    if name in ("Rotate", "ShearX", "ShearY"):
        return _warp(image, name, sign)
    if name in ("TranslateX", "TranslateY"):
        return _translate(image, name, sign)
    if name in ("Brightness", "Contrast"):
        mean = float(_GREY @ cv2.mean(image)[:3]) if name == "Contrast" else 0
        return cv2.addWeighted(image, factor, image, 0, (1 - factor) * mean + _ROUND_DOWN, image)
    if name == "Color":
        return cv2.transform(image, factor * np.eye(3) + (1 - factor) * _GREY, image)
    if name == "Sharpness":
        return cv2.filter2D(image, -1, factor * _CENTRE + (1 - factor) * _BLUR, delta=_ROUND_DOWN)
    if name == "Posterize":
        return np.bitwise_and(image, 256 - (1 << 8 - work.BITS), out=image)
    if name == "Solarize":
        return cv2.LUT(image, _SOLARIZED, image)
    if name == "AutoContrast":
        return cv2.merge([cv2.normalize(p, p, 0, 255, cv2.NORM_MINMAX) for p in cv2.split(image)])
    if name == "Equalize":
        return cv2.merge([_equalize(plane) for plane in cv2.split(image)])
    return image


def _equalize(plane: np.ndarray) -> np.ndarray:
    """`equalizeHist` leaves the lowest level out of its count where torchvision leaves out the
    highest, which is far from the same once a warp has filled a part with black."""
    counts = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel()
    step = (plane.size - counts[counts.nonzero()[0][-1]]) // 255
    table = (counts.cumsum() - counts + step // 2) // step if step else _LEVELS
    return cv2.LUT(plane, np.minimum(table, 255).astype(np.uint8), plane)


def read(job: Job, workload: Workload) -> np.ndarray:
    operations = work.operations_of(job)
    left, top, width, height = job.box

    def augmented(file: str) -> np.ndarray:
        image = cv2.imread(file, cv2.IMREAD_COLOR_RGB)
        for name, sign in operations:
            image = _operate(image, name, sign)
        crop = image[top : top + height, left : left + width]
        resized = cv2.resize(crop, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
        return cv2.flip(resized, 1, resized) if job.flipped else resized

    return planar(map(augmented, job.rgb_files()), len(job.frames))
