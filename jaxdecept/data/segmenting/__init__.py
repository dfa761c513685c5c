"""From interviews to inter-pausal units."""
