"""The blood ConvNet in NumPy: two convolutions along the markers, average pooling and one linear layer."""

from collections.abc import Sequence
from functools import cache, cached_property
from importlib.resources import files
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from gradledger_analytics.doping.markers import MARKERS
from gradledger_analytics.doping.samples import Values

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

    def standardise(self, markers: Values) -> Values:
        return (markers - self.centre) / self.scale

    def probability(self, markers: Values) -> Values:
        """For each row, the probability of "abnormal"; NaN where a marker is missing."""
        return sigmoid(self.activation_map(markers).mean(axis=1) + self.output_bias)

    def activation_map(self, markers: Values) -> Values:
        """Rows by positions: the last feature maps, weighted by the output weights."""
        standard = self.standardise(markers)
        maps = np.empty(standard.shape)
        for start in range(0, len(standard), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            maps[rows] = np.transpose(self.evidence(list(standard[rows].T)))
        return maps

    def evidence(self, inputs: Sequence[Values]) -> list[Values]:
        """Each position's term of the log-odds, from one array of standardised values for each marker.

        The arrays need only broadcast together, and a term has just the axes of the markers that it sees.
        """
        first, second, output = self._layers
        maps = _convolve(_convolve([values[..., None, :] for values in inputs], *first), *second)
        return [output @ channels for channels in maps]

    @cached_property
    def _layers(self) -> tuple[tuple[Values, Values], tuple[Values, Values], Values]:
        def layer(weight: list[list[list[float]]], bias: list[float]) -> tuple[Values, Values]:
            return np.moveaxis(np.array(weight), 2, 0).copy(), np.array(bias)[:, None]

        first, second = layer(self.first_weight, self.first_bias), layer(self.second_weight, self.second_bias)
        return first, second, np.array(self.output_weight)


def _convolve(positions: Sequence[Values], taps: Values, bias: Values) -> list[Values]:
    """A zero-padded convolution and ReLU. Each position is an array that ends in (channels, rows)."""
    apply = np.multiply if taps.shape[2] == 1 else np.matmul
    result = []
    for position in range(len(positions)):
        total = bias
        for source, tap in enumerate(taps, position - WIDTH // 2):
            if 0 <= source < len(positions):
                total = total + apply(tap, positions[source])
        result.append(np.maximum(total, 0, out=total))
    return result


def sigmoid(log_odds: NDArray[np.float64]) -> Values:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))


@cache
def default_convnet() -> ConvNet:
    """Trained on `synthetic.cases` by scripts/train_blood_convnet.py."""
    return ConvNet.model_validate_json((files(__package__) / "default_convnet.json").read_bytes())
