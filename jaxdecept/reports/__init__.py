"""Results in forms that people read."""
