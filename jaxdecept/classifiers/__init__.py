"""Whole classifiers: a corpus in, probabilities out."""
