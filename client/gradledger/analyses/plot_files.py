"""Checking where a plot is to go, before any work and without loading matplotlib."""

from pathlib import Path

from gradledger_analytics.errors import InputError


def check_plot_path(plot: str | Path | None) -> Path | None:
    if plot is None:
        return None
    path = Path(plot)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw {path}: give a name that ends in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise InputError(f"cannot draw {path}: there is no folder {path.parent}")
    return path
