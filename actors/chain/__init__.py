"""A table's procs: an actor that runs each write and read through their stages."""
