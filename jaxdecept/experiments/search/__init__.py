"""Bayesian search over settings."""
