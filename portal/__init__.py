"""The pages on which people sign in, install bots and manage what they granted."""
