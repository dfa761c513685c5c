"""Packing, training and prediction for any neural model."""
