"""Alembic's environment for the registry."""
