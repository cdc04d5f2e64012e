"""Drills and measurements on real processes. They need Linux, and are not installed."""
