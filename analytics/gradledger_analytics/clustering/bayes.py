"""A Gaussian Bayes classifier whose classes are clusters."""

import numpy as np

from gradledger_analytics.arrays import Floats, Integers


def posteriors(points: Floats, labels: Integers, new: Floats) -> Floats:
    """For each new point, the probability of each cluster. A cluster's prior is its share of the points."""
    spread = points.std(axis=0)
    varied = spread > 0
    points, new = points[:, varied] / spread[varied], new[:, varied] / spread[varied]
    width = points.shape[1]
    members = [points[labels == cluster] for cluster in range(labels.max() + 1)]
    scatters = [(rows - rows.mean(axis=0)).T @ (rows - rows.mean(axis=0)) for rows in members]
    pooled = np.sum(scatters, axis=0) / len(points) + 1e-6 * np.eye(width)
    logs = np.empty((len(new), len(members)))
    for cluster, (rows, scatter) in enumerate(zip(members, scatters, strict=True)):
        # A small cluster cannot tell its own shape, so each borrows a few rows' worth from the others.
        root = np.linalg.cholesky((scatter + (width + 1) * pooled) / (len(rows) + width + 1))
        whitened = np.linalg.solve(root, (new - rows.mean(axis=0)).T)
        logs[:, cluster] = np.log(len(rows)) - np.log(root.diagonal()).sum() - (whitened**2).sum(axis=0) / 2
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    shares: Floats = odds / odds.sum(axis=1, keepdims=True)
    return shares
