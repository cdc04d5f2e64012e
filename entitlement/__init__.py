"""Pure functions that decide what a bot may see and do."""
