"""Why the ConvNet gave a sample its probability: Shapley values, CAM and HiPrCAM.

A coalition is a set of markers that keep the sample's values while the rest take a background row's. It is
numbered by its bits, marker j being bit j.
"""

from functools import reduce
from math import comb

import numpy as np

from gradledger_analytics.arrays import Floats, Mask
from gradledger_analytics.doping.convnet import ConvNet, sigmoid
from gradledger_analytics.doping.markers import MARKERS

_COUNT = len(MARKERS)
_BITS = 1 << np.arange(_COUNT)
_COALITIONS = np.arange(1 << _COUNT)
_MEMBERS = (_COALITIONS[:, None] & _BITS) > 0
_EVERYONE = _COALITIONS[-1]

_TEMPERATURE = 0.05
_PULL_TO_CAM = 0.01


def coalition_values(model: ConvNet, samples: Floats, background: Floats) -> Floats:
    """Samples by coalitions: the probability of "abnormal", averaged over the background.

    Each marker gets an axis of length two, background or sample. A position sees at most five markers, so
    broadcasting evaluates it for their 32 combinations only, and its first layer for 8.
    The work is done in float32, which is good to about 1e-7 here.
    """
    choices = np.stack([model.standardise(background).T] * 2, axis=1).astype(np.float32, order="C")
    layers = model.layers(np.float32)
    inputs = [choices[marker].reshape(2, *[1] * marker, len(background)) for marker in range(_COUNT)]
    table = np.empty((len(samples), len(_COALITIONS)))
    # One sample at a time stays in the cache, and makes its values independent of the other samples.
    for values, sample in zip(table, model.standardise(samples), strict=True):
        choices[:, 1] = sample[:, None]
        log_odds = reduce(np.add, layers.evidence(inputs)) / _COUNT + model.output_bias
        values[:] = sigmoid(log_odds).mean(axis=-1).ravel()
    return table


def shapley_values(table: Floats) -> Floats:
    """Exact: each row sums to the sample's probability less the background's mean."""
    others = _MEMBERS.sum(axis=1, keepdims=True) - _MEMBERS
    shares = np.array([1 / (_COUNT * comb(_COUNT - 1, size)) for size in range(_COUNT)])[others]
    values: Floats = np.einsum("sc,cm->sm", table, np.where(_MEMBERS, shares, -shares))
    return values


def for_predicted_class(table: Floats) -> Floats:
    return np.where(table[:, -1:] >= 0.5, table, 1 - table)


def cam(model: ConvNet, samples: Floats) -> Floats:
    """The class activation map of each sample's predicted class."""
    # One at a time, since a matrix product rounds by the size of its batch.
    maps = np.concatenate([model.activation_map(sample[None]) for sample in samples])
    return np.where(maps.mean(axis=1, keepdims=True) + model.output_bias >= 0, maps, -maps)


def hiprcam(table: Floats, cams: Floats) -> Floats:
    """CAM, moved by BFGS until its softmax agrees with the best order in which to reveal the markers."""
    from scipy.optimize import minimize
    from scipy.special import softmax

    refined = np.empty(cams.shape)
    for scores, values, start in zip(refined, for_predicted_class(table), cams, strict=True):
        path_values = _best_path(values)
        anchor = (start - start.mean()) / (start.std() or 1)
        target = softmax(path_values / _TEMPERATURE, axis=1), np.isfinite(path_values), anchor
        scores[:] = minimize(_disagreement, anchor, args=target, jac=True, method="BFGS").x
    return refined


def _best_path(values: Floats) -> Floats:
    """Solve the Bellman equation: at each step of the best path, what revealing each marker is worth.

    Reaching a coalition earns its value less its complement's. A marker already revealed is worth -inf.
    """
    reward = values - values[::-1]
    following = _COALITIONS[:, None] | _BITS
    future = np.zeros(len(values))
    for _ in range(_COUNT):  # Each sweep settles the coalitions with one marker fewer.
        worth = np.where(_MEMBERS, -np.inf, (reward + future)[following])
        future[:_EVERYONE] = worth[:_EVERYONE].max(axis=1)
    path = [0]
    while len(path) < _COUNT - 1:
        path.append(following[path[-1], worth[path[-1]].argmax()])
    return worth[path]


def _disagreement(scores: Floats, policy: Floats, hidden: Mask, anchor: Floats) -> tuple[float, Floats]:
    """The cross-entropy from the policy to the scores' softmax at each step, and its gradient."""
    shifted = scores - scores.max()
    odds = hidden * np.exp(np.maximum(shifted, -500))
    totals = odds.sum(axis=1, keepdims=True)
    drift = scores - anchor
    loss = np.log(totals).sum() - (policy @ shifted).sum() + _PULL_TO_CAM * drift @ drift
    return loss, (odds / totals - policy).sum(axis=0) + 2 * _PULL_TO_CAM * drift


def deletion_auc(table: Floats, scores: Floats) -> Floats:
    """The area under the predicted class's probability as markers go, highest score first. Low is good."""
    removed = _BITS[np.argsort(-scores, axis=1, kind="stable")].cumsum(axis=1)
    kept = _EVERYONE - np.pad(removed, ((0, 0), (1, 0)))
    return np.asarray(
        np.trapezoid(np.take_along_axis(for_predicted_class(table), kept, axis=1), dx=1 / _COUNT)
    )
