"""Small formats that stand inside statements and rows."""
