"""Write the examples' data: python make_data.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from gradledger.demo_data import ORGS, write_demo


def athletes(random: np.random.Generator, count: int) -> pl.DataFrame:
    """Invented rows, in which hard training and little sleep bring injuries and slow recovery."""
    hours, sleep = random.uniform(2, 25, count), random.uniform(5, 10, count)
    sport = random.choice(["cycling", "rowing", "running"], count)
    strain = hours / 5 - sleep + 2 * (sport == "running") + random.normal(4, 0.5, count)
    return pl.DataFrame(
        {
            "hours": hours.round(1),
            "sleep": pl.Series(
                np.where(random.random(count) < 0.05, np.nan, sleep.round(1)), nan_to_null=True
            ),
            "sport": sport,
            "injured": np.where(strain > 0, "yes", "no"),
            "recovery": (36 + 4 * strain).clip(0, 72).round(),
        }
    )


if __name__ == "__main__":
    folder, random = Path(sys.argv[1]), np.random.default_rng(0)
    write_demo(folder / "sensors", seed=0)
    (folder / "tables").mkdir(exist_ok=True)
    for name in (*ORGS, "test"):
        athletes(random, 600).write_csv(folder / "tables" / f"{name}.csv")
