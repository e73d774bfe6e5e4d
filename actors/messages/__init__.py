"""What actors and sessions send each other."""
