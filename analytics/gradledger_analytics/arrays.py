"""Names for the arrays that the analytics pass around."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]


def standardised(matrix: Floats) -> Floats:
    """Columns with mean 0 and deviation 1. A constant column becomes 0."""
    centred = matrix - matrix.mean(axis=0)
    spread = np.sqrt(np.mean(centred * centred, axis=0))
    result: Floats = centred / np.where(spread > 1e-12 * np.abs(matrix[0]), spread, np.inf)
    return result


def filled(matrix: Floats) -> Floats:
    """With each column's mean in place of what is not a usable number."""
    usable = np.abs(matrix) < 1e50
    if usable.all():
        return matrix
    return np.where(
        usable, matrix, np.where(usable, matrix, 0).sum(axis=0) / np.maximum(usable.sum(axis=0), 1)
    )


def significant(values: Floats, digits: int = 12) -> Floats:
    """Without the last digits, which depend on the order in which a library adds."""
    return np.array([float(f"{value:.{digits}g}") for value in values.flat]).reshape(values.shape)
