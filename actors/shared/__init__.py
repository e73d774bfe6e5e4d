"""What all sessions and actors of one database read."""
