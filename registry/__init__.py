"""Applications, tokens and installations in SQL, with their outbox."""
