"""Filling the gaps of a sparse tensor with a CP model."""
