"""One table's rows, as plain classes that send no messages and take the time as an argument."""
