"""Kalman-seeded k-means, and a Bayes classifier made from its clusters."""
