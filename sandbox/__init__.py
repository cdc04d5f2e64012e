"""A small real chat service for development."""
