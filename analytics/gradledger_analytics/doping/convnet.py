"""The blood ConvNet in NumPy: two convolutions along the markers, average pooling and one linear layer."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from gradledger_analytics.arrays import Floats
from gradledger_analytics.doping.markers import MARKERS

Activations = NDArray[np.floating[Any]]

WIDTH = 3
MAX_CHANNELS = 256
_BLOCK_ROWS = 1024


class ConvNet(BaseModel):
    """A trained network. It reads `markers` in that order, each as (value - centre) / scale."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    origin: str
    synthetic: bool = False
    markers: list[str]
    centre: list[float]
    scale: list[PositiveFloat]
    clipped: bool = False  # To -1 and 1, as a federated job does.
    first_weight: list[list[list[float]]]
    first_bias: list[float]
    second_weight: list[list[list[float]]]
    second_bias: list[float]
    output_weight: list[float]  # For the log-odds of "abnormal".
    output_bias: float

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if sorted(self.markers) != sorted(MARKERS) or not len(self.centre) == len(self.scale) == len(MARKERS):
            raise ValueError(f"the network must read exactly {', '.join(MARKERS)}")
        channels = len(self.first_bias)
        if (
            not 0 < channels == len(self.second_bias) == len(self.output_weight) <= MAX_CHANNELS
            or np.shape(self.first_weight) != (channels, 1, WIDTH)
            or np.shape(self.second_weight) != (channels, channels, WIDTH)
        ):
            raise ValueError(f"the weights are not those of a blood ConvNet of up to {MAX_CHANNELS} channels")
        return self

    def standardise(self, markers: Floats) -> Floats:
        standard = (markers - self.centre) / self.scale
        return np.clip(standard, -1, 1) if self.clipped else standard

    def probability(self, markers: Floats) -> Floats:
        """For each row, the probability of "abnormal"; NaN where a marker is missing."""
        return sigmoid(self.activation_map(markers).mean(axis=1) + self.output_bias)

    def activation_map(self, markers: Floats) -> Floats:
        """Rows by positions: the last feature maps, weighted by the output weights."""
        standard, layers = self.standardise(markers), self.layers(np.float64)
        maps = np.empty(standard.shape)
        for start in range(0, len(standard), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            maps[rows] = np.transpose(layers.evidence(list(standard[rows].T)))
        return maps

    def layers(self, precision: type[np.floating[Any]]) -> "Layers":
        def convolution(
            weight: list[list[list[float]]], bias: list[float]
        ) -> tuple[Activations, Activations]:
            return np.moveaxis(np.array(weight, precision), 2, 0).copy(), np.array(bias, precision)[:, None]

        return Layers(
            convolution(self.first_weight, self.first_bias),
            convolution(self.second_weight, self.second_bias),
            np.array(self.output_weight, precision),
        )


class Layers(NamedTuple):
    """The weights as arrays. A convolution is its taps and its bias."""

    first: tuple[Activations, Activations]
    second: tuple[Activations, Activations]
    output: Activations

    def evidence(self, inputs: Sequence[Activations]) -> list[Activations]:
        """Each position's term of the log-odds, from one array of standardised values for each marker.

        The arrays need only broadcast together, and a term has just the axes of the markers that it sees.
        """
        maps = list(_convolve([values[..., None, :] for values in inputs], *self.first))
        return [self.output @ channels for channels in _convolve(maps, *self.second)]


def _convolve(
    positions: Sequence[Activations], taps: Activations, bias: Activations
) -> Iterator[Activations]:
    """A zero-padded convolution and ReLU. Each position is an array that ends in (channels, rows)."""
    apply = np.multiply if taps.shape[2] == 1 else np.matmul
    # NumPy's maximum is several times faster against an array than against a number.
    zeros = np.zeros((len(bias), positions[0].shape[-1]), bias.dtype)
    for position in range(len(positions)):
        total = zeros + bias
        for source, tap in enumerate(taps, position - WIDTH // 2):
            if 0 <= source < len(positions):
                total = total + apply(tap, positions[source])
        yield np.maximum(total, zeros, out=total)


def sigmoid(log_odds: Activations) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return np.asarray(np.reciprocal(1 + np.exp(-log_odds)))


@cache
def default_convnet() -> ConvNet:
    """Trained on `synthetic.cases` by scripts/train_blood_convnet.py."""
    return ConvNet.model_validate_json((files(__package__) / "default_convnet.json").read_bytes())
