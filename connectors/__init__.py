"""Clients of the chat service and of Redis."""
