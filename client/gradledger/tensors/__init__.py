"""Tensors as bytes: layout, digests and the release rule. NumPy only, so that an audit needs no torch."""
