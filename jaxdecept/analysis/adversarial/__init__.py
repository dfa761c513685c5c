"""The GAN of Barsever et al."""
