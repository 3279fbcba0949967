from itertools import permutations

import numpy as np
import pytest

from gradledger_analytics.doping import explanations, synthetic
from gradledger_analytics.doping.convnet import default_convnet

MODEL = default_convnet()
SAMPLES, BACKGROUND = (
    synthetic.cases(count, seed).select(MODEL.markers).to_numpy() for count, seed in [(4, 5), (9, 6)]
)
TABLE = explanations.coalition_values(MODEL, SAMPLES, BACKGROUND)
ORDERS = np.array(list(permutations(range(7))))
PATHS = (1 << ORDERS).cumsum(axis=1)


def test_the_table_equals_running_the_network_on_every_mixture():
    for coalition in range(128):
        kept = [coalition >> marker & 1 for marker in range(7)]
        expected = [MODEL.probability(np.where(kept, sample, BACKGROUND)).mean() for sample in SAMPLES]
        assert TABLE[:, coalition] == pytest.approx(expected, abs=1e-6)


def test_shapley_values_are_the_mean_gain_over_all_orders():
    for table, values in zip(TABLE, explanations.shapley_values(TABLE), strict=True):
        gains = table[PATHS] - table[PATHS - (1 << ORDERS)]
        assert values == pytest.approx([gains[marker == ORDERS].mean() for marker in range(7)], abs=1e-12)


def test_hiprcam_starts_with_the_marker_that_the_best_of_all_orders_starts_with():
    scores = explanations.hiprcam(TABLE, explanations.cam(MODEL, SAMPLES))
    for table, row in zip(explanations.for_predicted_class(TABLE), scores, strict=True):
        assert row.argmax() == ORDERS[(table[PATHS] - table[127 - PATHS]).sum(axis=1).argmax(), 0]


def test_cam_averages_to_the_log_odds_of_the_predicted_class():
    probability = MODEL.probability(SAMPLES)
    log_odds, sign = np.log(probability / (1 - probability)), np.sign(probability - 0.5)
    assert set(sign) == {-1, 1}
    assert explanations.cam(MODEL, SAMPLES).mean(axis=1) == pytest.approx(
        sign * (log_odds - MODEL.output_bias)
    )
