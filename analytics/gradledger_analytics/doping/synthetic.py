"""Invented blood samples. They follow textbook physiology, and no real athlete or fitted score."""

import numpy as np
import polars as pl


def cases(count: int, seed: int) -> pl.DataFrame:
    """The seven markers and `abnormal`, which is 1 for the cases that were simulated as manipulated."""
    random = np.random.default_rng(seed)
    state = random.choice(4, count, p=[0.6, 0.17, 0.17, 0.06])
    dose = random.uniform(0.5, 1, count)
    # By state: untouched; on EPO; after EPO or a transfusion; just after blood was withdrawn.
    added_haemoglobin = np.array([0, 1.9, 2.6, -2.0])[state] * dose
    reticulocyte_factor = np.array([1, 2.9, 0.2, 2.8])[state] ** dose
    added_volume = np.array([0, 4.0, 2.0, 1.5])[state] * dose

    haemoglobin = random.normal(np.where(random.random(count) < 0.5, 14.9, 13.4), 0.85) + added_haemoglobin
    concentration = random.normal(33.8, 1.0, count) - 0.2 * added_volume
    volume = random.normal(89, 4.0, count) + added_volume
    haematocrit = 100 * haemoglobin / concentration
    red_cells = 10 * haematocrit / volume
    return pl.DataFrame(
        {
            "RETP": (random.lognormal(0, 0.3, count) * reticulocyte_factor).round(2),
            "HGB": haemoglobin.round(1),
            "HCT": haematocrit.round(1),
            "RBC": red_cells.round(2),
            "MCV": volume.round(1),
            "MCH": (10 * haemoglobin / red_cells).round(1),
            "MCHC": concentration.round(1),
            "abnormal": (state > 0).astype(np.int64),
        }
    )
