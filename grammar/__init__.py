"""The language: text in, statements out. Nothing here does I/O."""
