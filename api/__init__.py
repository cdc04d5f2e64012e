"""The REST role, and the jobs that carry registry changes outward."""
