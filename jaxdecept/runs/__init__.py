"""Run folders: training into them, resuming, loading and scoring."""
