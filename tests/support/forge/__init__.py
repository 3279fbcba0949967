"""Transactions, organisations and chains built by hand, including ones that no honest client would make."""
