"""Pretrained text encoders, and their checkpoints."""
