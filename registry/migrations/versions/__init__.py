"""The registry's schema revisions."""
