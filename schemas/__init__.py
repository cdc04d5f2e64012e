"""Record formats, server state and Discord's vocabulary."""
