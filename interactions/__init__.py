"""Carrying invocations to bots, and seeing that each has one outcome in time."""
