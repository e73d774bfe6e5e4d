"""The wire: how clients reach sessions."""
