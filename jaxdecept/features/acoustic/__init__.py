"""Acoustic features, from samples to statistics."""
