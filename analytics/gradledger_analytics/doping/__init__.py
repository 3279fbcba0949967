"""Scores, passports and explanations for blood samples."""
