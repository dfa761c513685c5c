"""A column of a corpus as the arrays that a classifier reads."""
