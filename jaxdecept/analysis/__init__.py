"""What a classifier has learnt: ablation, swing sentences and the GAN of Barsever et al."""
