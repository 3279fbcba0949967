from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp
from scipy.stats import mannwhitneyu, norm

from gradledger_analytics.leakage.membership import membership
from gradledger_analytics.leakage.mixture import fit_mixture, log_weight


def log_posterior(points, share, means):
    """On a grid of both means, straight from the model's definition."""
    densities = norm.pdf(points, means[:, None])
    prior = norm.logpdf(means, 0, 10**0.5)
    mixed = share * densities[:, None] + (1 - share) * densities[None]
    return np.log(mixed).sum(axis=2) + prior[:, None] + prior


@pytest.mark.parametrize("seed", range(20))
def test_the_published_example_reaches_its_true_peak(seed):
    random = np.random.default_rng(seed)
    points = random.normal(np.where(random.random(500) < 0.7, 0, 2.5))
    means = np.arange(-1, 3.5, 0.05)
    peak = np.unravel_index(log_posterior(points, 0.7, means).argmax(), (len(means),) * 2)
    fitted = fit_mixture(points, share=0.7, seed=seed)
    assert (fitted.low, fitted.high) == pytest.approx(means[list(peak)], abs=0.05)
    assert fitted.share == 0.7 and fitted.two_groups > 0.99


def test_the_weights_add_up_to_the_marginal_likelihood_and_bound_it():
    points = np.array([-0.4, 0.3, 0.9, 0.1, 3.2, 4.1, -1.0])
    assignments = np.array(list(product([0, 1], repeat=len(points))))
    total = logsumexp(log_weight(assignments.sum(axis=1), assignments @ points, points, 0.7))
    dropped = norm.logpdf(points).sum() + np.log(0.1)
    integral = logsumexp(log_posterior(points, 0.7, np.arange(-16, 16, 0.1))) + 2 * np.log(0.1)
    assert total + dropped == pytest.approx(integral, abs=1e-4)
    assert total - 1 < fit_mixture(points, share=0.7).lower_bound <= total


def test_one_group_is_not_taken_for_two():
    assert fit_mixture(np.random.default_rng(0).normal(3, 1, 300)).two_groups < 0.5


def losses(values, classes=0):
    return pl.DataFrame({"loss": values, "class": classes}).cast({"class": pl.Int64})


def test_other_classes_or_other_people_are_not_taken_for_memory():
    random = np.random.default_rng(0)
    mixes = [random.choice(3, 2000, p=shares) for shares in ([0.8, 0.2, 0], [0.2, 0.5, 0.3])]
    members, others = (losses(random.exponential(10.0**classes), classes) for classes in mixes)
    assert membership(members=members, others=others)["auc"] == pytest.approx(0.5, abs=0.03)
    result = membership(members=members, others=others.with_columns(pl.col("loss") * 5), same_people=False)
    assert not result["leaks"] and "other people" in result["review"][0]["evidence"]


@pytest.mark.parametrize(("shift", "leaks"), [(0, 0), (1.5, 1)])
def test_membership_agrees_with_the_rank_test(shift, leaks):
    random = np.random.default_rng(0)
    inside, outside = (np.exp(random.normal(mean, 1, 1000)).round(1) for mean in (-shift, 0))
    result = membership(members=losses(inside), others=losses(outside))
    assert result["auc"] == pytest.approx(mannwhitneyu(outside, inside).statistic / 1e6, abs=1e-4)
    assert result["auc_interval"][0] < norm.cdf(shift / 2**0.5) < result["auc_interval"][1]
    assert len(result["leaks"]) == leaks
    assert result["true_positives_at_1_percent"] == np.mean(inside < np.sort(outside)[10])
