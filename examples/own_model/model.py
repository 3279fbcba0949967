"""What a team has before it federates: a module and a data set. Each organisation runs its own copy."""

import polars as pl
import torch
from torch import nn
from torch.utils.data import TensorDataset

SPORTS = ["cycling", "rowing", "running"]


class InjuryNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sport = nn.Embedding(len(SPORTS), 4)
        self.head = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, habits: torch.Tensor, sport: torch.Tensor) -> torch.Tensor:
        return self.head(torch.cat([habits, self.sport(sport)], dim=1))


def load_athletes(path: str) -> TensorDataset:
    rows = pl.read_csv(path).drop_nulls()
    # Fixed constants: a mean or a spread of the rows would be outside the privacy guarantee.
    habits = rows.select((pl.col("hours") - 15) / 7, (pl.col("sleep") - 7.5) / 1.5)
    return TensorDataset(
        torch.tensor(habits.rows()),
        torch.tensor([SPORTS.index(sport) for sport in rows["sport"]]),
        torch.tensor((rows["injured"] == "yes").to_list()).long(),
    )
