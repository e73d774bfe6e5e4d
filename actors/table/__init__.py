"""A table: a thin actor over plain classes that take the time as an argument."""
