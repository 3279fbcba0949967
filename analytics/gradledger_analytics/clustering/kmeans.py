"""K-means that minimises Σ ‖x − c‖^q, and counts the distances that it works out."""

from dataclasses import dataclass

import numpy as np

from gradledger_analytics.arrays import Floats, Integers
from gradledger_analytics.clustering.kalman import kalman_seeds

STARTS = (8, 60)  # The least and the most. Small problems get more.
SEARCH_WORK = 1e8
SEARCH_ROWS = 20_000  # Starts are compared on this many rows, and the best few finished on all.
SWAPPED = 3
FINISHED = 6
MAX_STEPS = 300
BLOCK = 1 << 18


@dataclass(frozen=True)
class Clusters:
    centroids: Floats
    labels: Integers
    cost: float
    start: str


class KMeans:
    def __init__(self, q: float, seed: int) -> None:
        self.q = q
        self.evaluations = 0
        self._random = np.random.default_rng(seed)

    def fit(self, points: Floats, k: int) -> Clusters:
        """The best of the Kalman start and several k-means++ starts. `points` should be centred."""
        size = max(SEARCH_ROWS, 50 * k)
        sample = (
            points if len(points) <= size else points[self._random.choice(len(points), size, replace=False)]
        )
        starts = [("kalman", kalman_seeds(sample, k))]
        count = int(np.clip(SEARCH_WORK / (len(sample) * k * (points.shape[1] + 16)), *STARTS))
        starts += [("k-means++", self._spread_seeds(sample, k)) for _ in range(count)]
        tried = [self._descend(sample, seeds, name, 1e-4) for name, seeds in starts]
        tried += [self._swap_centroids(sample, clusters) for clusters in _best_distinct(tried, SWAPPED)]
        finalists = _best_distinct(tried, FINISHED)
        best = min((self._descend(points, one.centroids, one.start, 1e-6) for one in finalists), key=_cost)
        best = self._descend(points, best.centroids, best.start, 0 if self.q == 2 else 1e-9)
        return self._move_points(points, best) if self.q == 2 else best

    def _squares(self, points: Floats, centroids: Floats) -> Floats:
        """Squared distances, centroids by points."""
        self.evaluations += len(points) * len(centroids)
        squares: Floats = (-2 * centroids) @ points.T
        squares += np.einsum("ij,ij->i", centroids, centroids)[:, None]
        squares += np.einsum("ij,ij->i", points, points)
        return np.maximum(squares, 0, out=squares)

    def _two_nearest(self, points: Floats, centroids: Floats) -> tuple[Integers, Floats, Floats]:
        """Each point's nearest centroid, the distance to it, and the distance to the next."""
        labels, first, second = np.empty(len(points), np.intp), np.empty(len(points)), np.empty(len(points))
        rows = max(256, BLOCK // len(centroids))
        for start in range(0, len(points), rows):
            block = slice(start, start + rows)
            squares = self._squares(points[block], centroids)
            labels[block], first[block] = squares.argmin(axis=0), squares.min(axis=0)
            squares[labels[block], np.arange(squares.shape[1])] = np.inf
            second[block] = squares.min(axis=0)
        return labels, np.sqrt(first), np.sqrt(second)

    def _distances(self, points: Floats, centroids: Floats, labels: Integers) -> Floats:
        self.evaluations += len(points)
        offsets = points - centroids.take(labels, axis=0)
        distances: Floats = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        return distances

    def _spread_seeds(self, points: Floats, k: int) -> Floats:
        """Greedy k-means++: of a few points drawn by their cost, take the one that lowers it most."""
        chosen = [int(self._random.integers(len(points)))]
        costs = self._squares(points, points[chosen])[0] ** (self.q / 2)
        for _ in range(k - 1):
            draws = np.searchsorted(costs.cumsum(), self._random.random(2 + int(np.log(k))) * costs.sum())
            draws = np.minimum(draws, len(points) - 1)
            options = np.minimum(costs, self._squares(points, points[draws]) ** (self.q / 2))
            best = options.sum(axis=1).argmin()
            costs = options[best]
            chosen.append(draws[best])
        return points[chosen]

    def _descend(self, points: Floats, centroids: Floats, start: str, tolerance: float) -> Clusters:
        """Lloyd's steps. A point is looked at again only once the centroids may have closed its lead."""
        k = len(centroids)
        labels, first, second = self._two_nearest(points, centroids)
        lead, still = second - first, max(tolerance, 1e-14) * np.mean(first**2)
        sums, counts = _sums(points, labels, k), np.bincount(labels, minlength=k)
        for _ in range(MAX_STEPS):
            if self.q == 2:
                moved = sums / np.maximum(counts, 1)[:, None]
            else:
                moved = self._towards_minimum(points, centroids, labels)
            if not counts.all():
                worst = np.argsort(-self._distances(points, moved, labels), kind="stable")
                moved[counts == 0] = points[worst[: (counts == 0).sum()]]
            shifts, centroids = np.linalg.norm(moved - centroids, axis=1), moved
            lead -= (shifts + shifts.max()).take(labels)
            unsure = np.flatnonzero(lead <= 0)
            nearest, first, second = self._two_nearest(points.take(unsure, axis=0), centroids)
            lead[unsure] = second - first
            changed = nearest != labels[unsure]
            rows, new = unsure[changed], nearest[changed]
            sums += _sums(points[rows], new, k) - _sums(points[rows], labels[rows], k)
            counts += np.bincount(new, minlength=k) - np.bincount(labels[rows], minlength=k)
            labels[rows] = new
            if shifts.max() ** 2 <= still:
                break
        return Clusters(
            centroids, labels, float((self._distances(points, centroids, labels) ** self.q).sum()), start
        )

    def _towards_minimum(self, points: Floats, centroids: Floats, labels: Integers) -> Floats:
        """A reweighted mean. Above q = 2 the cost curves up to q − 1 times more, so the step is shorter."""
        weights = np.maximum(self._distances(points, centroids, labels), 1e-9) ** (self.q - 2)
        totals = np.bincount(labels, weights, len(centroids))[:, None]
        means = _sums(points * weights[:, None], labels, len(centroids)) / np.maximum(totals, 1e-300)
        return centroids + (means - centroids) / max(self.q - 1, 1)

    def _swap_centroids(self, points: Floats, best: Clusters) -> Clusters:
        """Leave a local minimum: add centroids where the cost is high, then drop those missed least."""
        k = len(best.centroids)
        count, failures = min(k - 1, 4, len(points) - k), 0
        while count > 0 and failures < 6:
            costs = self._distances(points, best.centroids, best.labels) ** self.q
            if np.count_nonzero(costs / max(costs.sum(), 1e-300)) < count:
                break
            added = points[self._random.choice(len(points), count, replace=False, p=costs / costs.sum())]
            centroids = self._descend(points, np.vstack([best.centroids, added]), best.start, 1e-3).centroids
            while len(centroids) > k:
                labels, first, second = self._two_nearest(points, centroids)
                missed = np.bincount(labels, second**self.q - first**self.q, len(centroids))
                centroids = np.delete(centroids, missed.argmin(), axis=0)
            tried = self._descend(points, centroids, best.start, 1e-4)
            if tried.cost > best.cost * (1 - 1e-4):
                count, failures = max(1, count - 1), failures + 1
            best = min(best, tried, key=_cost)
        return best

    def _move_points(self, points: Floats, best: Clusters) -> Clusters:
        """Hartigan's rule: a point may gain by leaving its nearest centroid, since both then move."""
        if len(points) * len(best.centroids) > 20 * BLOCK:
            return best  # Among so many rows, one moves a centroid too little to matter.
        for _ in range(30):
            labels, centroids = best.labels.copy(), best.centroids.copy()
            counts = np.bincount(labels, minlength=len(centroids)).astype(float)
            gains = _gains(self._squares(points, centroids), labels, counts)
            for row in np.flatnonzero(gains.max(axis=0) > 0):
                gain = _gains(self._squares(points[[row]], centroids), labels[[row]], counts)[:, 0]
                if gain.max() > 0:
                    for cluster, change in ((labels[row], -1), (gain.argmax(), 1)):
                        counts[cluster] += change
                        centroids[cluster] += change * (points[row] - centroids[cluster]) / counts[cluster]
            tried = self._descend(points, centroids, best.start, 0)
            if tried.cost >= best.cost:
                break
            best = tried
        return best


def _cost(clusters: Clusters) -> float:
    return clusters.cost


def _best_distinct(tried: list[Clusters], count: int) -> list[Clusters]:
    """The cheapest few, passing over any that part the points almost as a cheaper one does."""
    kept: list[Clusters] = []
    for clusters in sorted(tried, key=_cost):
        if len(kept) < count and all(_agreement(clusters, other) < 0.97 for other in kept):
            kept.append(clusters)
    return kept


def _agreement(one: Clusters, other: Clusters) -> float:
    k = len(one.centroids)
    shared = np.bincount(one.labels * k + other.labels, minlength=k * k).reshape(k, k)
    return float(shared.max(axis=1).sum() / len(one.labels))


def _sums(points: Floats, labels: Integers, k: int) -> Floats:
    width = points.shape[1]
    places = labels[:, None] * width + np.arange(width)
    return np.bincount(places.ravel(), points.ravel(), k * width).reshape(k, width).astype(float)


def _gains(squares: Floats, labels: Integers, counts: Floats) -> Floats:
    """How much the cost falls if each point alone moves to each cluster."""
    own, sizes = (labels, np.arange(len(labels))), counts[labels]
    saved = squares[own] * np.where(sizes > 1, sizes / np.maximum(sizes - 1, 1), 0)
    gains: Floats = saved - squares * (counts / (counts + 1))[:, None]
    gains[own] = 0
    return gains
