"""A blocking client, and results as text."""
