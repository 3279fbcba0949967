"""Leakage: columns that give the target away, training rows that reach the test set, models that memorise."""
