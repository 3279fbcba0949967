"""Anti-doping analytics: the Python twins of the `doping` commands."""

from gradledger.doping.analyses import explain, fit_priors, passport, score
from gradledger_analytics.doping.samples import Layout

__all__ = ["Layout", "explain", "fit_priors", "passport", "score"]
