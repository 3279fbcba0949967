"""Arithmetic on whole models, a cache-sized chunk at a time and with no temporary of a model's size."""

import math
from collections.abc import Sequence

import numpy as np

from gradledger.tensors.layout import CHUNK, Vector, chunks


def length(vector: Vector) -> float:
    """The Euclidean norm; infinite if its square overflows."""
    with np.errstate(over="ignore"):
        return math.sqrt(sum(float(vector[part] @ vector[part]) for part in chunks(len(vector))))


def distances(own: Vector, others: Sequence[Vector]) -> list[float]:
    squares = [0.0] * len(others)
    scratch = np.empty(min(CHUNK, len(own)), own.dtype)
    with np.errstate(over="ignore"):
        for part in chunks(len(own)):
            difference = scratch[: part.stop - part.start]
            for index, other in enumerate(others):
                np.subtract(other[part], own[part], out=difference)
                squares[index] += float(difference @ difference)
    return [math.sqrt(square) for square in squares]


def move_towards(own: Vector, others: Sequence[tuple[float, Vector]]) -> None:
    """own += Σ weight · (other − own). In this form, values that all agree on keep their bits."""
    others = [(weight, other) for weight, other in others if weight]
    scratch = np.empty((len(others), min(CHUNK, len(own))), own.dtype)
    for part in chunks(len(own)):
        pulls = scratch[:, : part.stop - part.start]
        for pull, (weight, other) in zip(pulls, others, strict=True):
            np.subtract(other[part], own[part], out=pull)
            pull *= weight
        for pull in pulls:
            own[part] += pull


def weighted_sum(terms: Sequence[tuple[float, Vector]]) -> Vector:
    total = np.zeros_like(terms[0][1])
    for part in chunks(len(total)):
        for weight, vector in terms:
            total[part] += weight * vector[part]
    return total


def move_to_middle(own: Vector, voters: Sequence[Vector], trim: int, rate: float = 1) -> None:
    """Move each coordinate towards the voters' mean, less their `trim` lowest and `trim` highest values."""
    for part in chunks(len(own)):
        middle = np.sort([voter[part] for voter in voters], axis=0)[trim : len(voters) - trim]
        own[part] += rate * (middle.mean(axis=0, dtype=np.float64) - own[part])
