"""Configs, and the classifiers that they describe."""
