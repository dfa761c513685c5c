"""Dividing a corpus so that no model can recognise a test row."""
