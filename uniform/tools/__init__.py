"""Commands that work on files, with no service running."""
