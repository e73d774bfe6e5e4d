"""What a row is, and how it is checked, packed and shown."""
