"""The learning algorithms, as arithmetic on flat vectors: no torch, no transport and no ledger."""

from gradledger.algorithms.methods import Optimiser, make_algorithm

__all__ = ["Optimiser", "make_algorithm"]
