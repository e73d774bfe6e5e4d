"""Work that no client is waiting for."""
