"""The only code that fetches a URL which a bot supplied."""
