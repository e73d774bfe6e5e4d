"""Sockets: listening, reading, writing and TLS, for every protocol."""
