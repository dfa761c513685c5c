"""Each side offers its ways of doing a case, by name. The fastest is the one that is timed."""
