"""Runs, from a config and a corpus to a folder of results."""
