"""The fan-out role: commits in, lane records out."""
