"""The release number, kept in the lowest layer because every layer reports it."""

VERSION = "0.1.0"
