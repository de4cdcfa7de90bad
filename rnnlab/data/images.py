"""Small images with a class each."""

import logging
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.base import Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.distinct import number_distinct
from rnnlab.data.in_memory import InMemoryData
from rnnlab.registry import ConfigError, suggest

log = logging.getLogger(__name__)

UNSEEN = -1
"""The class of a label that training lacks."""
_MOST_CHANNELS = 4
_OTHER_SCALE = 10  # such as 0 to 255 for 0 to 1


class ImageBatch(NamedTuple):
    images: Tensor
    """`[batch, channels, height, width]`, scaled."""
    classes: Tensor


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, numbers: np.ndarray) -> "Images":
        return Images(self.pixels[numbers], self.labels[numbers])


class ImageData(InMemoryData[Images]):
    """The arrays `images` and `labels` of an `.npz` file; without `train`, scikit-learn's digits.

    Images are `[count, height, width]`, or have an axis of up to 4 channels, last or second.
    Pixels are scaled so that those of the training images lie from 0 to 1.
    """

    classes: list[str]
    shape: list[int]
    low: float
    high: float

    def __init__(self, images: str = "images", labels: str = "labels", **options: Any) -> None:
        super().__init__(**options)
        self.names = {"images": images, "labels": labels}

    def load(self, path: Path | None) -> Images:
        if path is None:
            from sklearn.datasets import load_digits

            digits = load_digits()
            return Images(digits.images[:, None], digits.target.astype(str))
        pixels, labels = self.read_pixels(path), self._array(path, "labels")
        if labels.shape not in ((len(pixels),), (len(pixels), 1)):
            raise ConfigError(
                f"{path}: data.labels: expected one label for each of {len(pixels):,} images, "
                f"got the shape {list(labels.shape)}"
            )
        if labels.dtype.kind == "f":
            if not np.isfinite(labels).all() or (labels % 1).any():
                raise ConfigError(f"{path}: data.labels: a label must be a whole number or text")
            labels = labels.astype(np.int64)  # so that 3.0 and 3 are one class
        if labels.dtype.kind == "S":  # as HDF5 files hold texts
            labels = np.char.decode(labels, "utf-8", "backslashreplace")
        return Images(pixels, labels.ravel().astype(str))

    def read_pixels(self, path: Path) -> np.ndarray:
        """A file's images as `[count, channels, height, width]`. It needs no labels."""
        given = self._array(path, "images")
        pixels = given[:, None] if given.ndim == 3 else given
        if given.ndim == 4 and given.shape[3] <= _MOST_CHANNELS and given.shape[3] < given.shape[1]:
            pixels = given.transpose(0, 3, 1, 2)
        is_numeric = given.dtype.kind in "biuf"
        if pixels.ndim != 4 or pixels.shape[1] > _MOST_CHANNELS or not (given.size and is_numeric):
            raise ConfigError(
                f"{path}: data.images: expected numbers of the shape [count, height, width], with "
                f"or without up to {_MOST_CHANNELS} channels; got {given.dtype} {list(given.shape)}"
            )
        if not (finite := np.isfinite(pixels).all(axis=(1, 2, 3))).all():
            raise ConfigError(f"{path}: image {finite.argmin()}, counted from 0, holds NaN or inf")
        if self.is_fitted and list(pixels.shape[1:]) != self.shape:
            raise ConfigError(
                f"{path}: [channels, height, width] is {list(pixels.shape[1:])}, but the "
                f"training images' is {self.shape}"
            )
        if self.is_fitted and self.high > self.low:
            ratio = (float(pixels.max()) - self.low) / (self.high - self.low)
            if ratio > _OTHER_SCALE or 0 < ratio < 1 / _OTHER_SCALE:
                log.warning(
                    "%s: its pixels reach %g, and those of training %g. Is its scale another?",
                    *(path, pixels.max(), self.high),
                )
        return pixels

    def groups(self, examples: Images) -> np.ndarray:
        """An image that comes twice must not validate what it trained."""
        return number_distinct(image.tobytes() for image in examples.pixels)[0]

    def fit(self, examples: Images) -> None:
        self.classes = np.unique(examples.labels).tolist()
        if len(self.classes) < 2:
            raise ConfigError(f"data.labels: every training image has the label {self.classes[0]}")
        self.shape = list(examples.pixels.shape[1:])
        self.low, self.high = float(examples.pixels.min()), float(examples.pixels.max())

    def scaled(self, pixels: np.ndarray) -> Tensor:
        scaled = (pixels.astype(np.float64) - self.low) / (self.high - self.low or 1)
        return torch.from_numpy(np.ascontiguousarray(scaled, np.float32))

    def batches_of(self, examples: Images, split: Split) -> ExampleBatches[ImageBatch]:
        numbers = {label: number for number, label in enumerate(self.classes)}
        classes = torch.tensor([numbers.get(label, UNSEEN) for label in examples.labels])
        if unseen := sorted(set(examples.labels.tolist()) - numbers.keys()):
            if (classes == UNSEEN).all():
                raise ConfigError(f"data.{split}: training has none of its labels: {unseen[:5]}")
            log.warning("%s: labels unseen in training count as errors: %s", split, unseen[:5])

        def make(rows: np.ndarray) -> ImageBatch:
            return ImageBatch(self.scaled(examples.pixels[rows]), classes[rows])

        return ExampleBatches(make, len(examples), **self._batching(split))

    def describe(self) -> str:
        shape = "x".join(map(str, self.shape))
        return f"images of {shape}: {super().describe()}; {len(self.classes):,} classes"

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("classes", "shape", "low", "high")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.classes, self.shape = state_dict["classes"], state_dict["shape"]
        self.low, self.high = state_dict["low"], state_dict["high"]

    def _array(self, path: Path, key: str) -> np.ndarray:
        name = self.names[key]
        try:
            if key == "images" and path.suffix.lower() == ".npy":  # enough for `predict`
                return np.load(path, allow_pickle=False)
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                if name in arrays:
                    return np.asarray(arrays[name])
                advice = suggest(name, arrays.files)
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror or error}") from error
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ConfigError(
                f"{path}: {error}. Save arrays of numbers or text with "
                "numpy.savez(FILE, images=..., labels=...)."
            ) from error
        raise ConfigError(f"{path}: data.{key}: it holds no array {name!r}. {advice}")
