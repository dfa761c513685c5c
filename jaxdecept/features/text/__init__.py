"""Texts as words, word vectors and word pieces."""
