"""Corpora as their publishers ship them. Each reader gives a table, or None if the files are not its own."""
