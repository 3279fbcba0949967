import secrets
from datetime import date, timedelta

import polars as pl

from gradledger_analytics.doping import synthetic

BASE = {"HCT": 43.2, "HGB": 14.6, "MCH": 31.1, "MCHC": 33.8, "MCV": 92.1, "RBC": 4.69, "RETP": 0.48}


def one_row(*without, **changes):
    return pl.DataFrame({name: value for name, value in (BASE | changes).items() if name not in without})


def histories(athletes=2, each=3, seed=0):
    """Monthly samples of athletes whose ids no other test uses."""
    ids = sorted(f"athlete-{secrets.token_hex(6)}" for _ in range(athletes))
    return (
        synthetic.cases(athletes * each, seed)
        .drop("abnormal")
        .with_columns(
            athlete=pl.Series([id for id in ids for _ in range(each)]),
            date=pl.Series([date(2024, 1, 15) + timedelta(30 * n) for _ in ids for n in range(each)]),
            sex=pl.lit("M"),
        )
    )
