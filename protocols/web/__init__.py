"""What HTTP and FastCGI share: a request becomes a row, and a row becomes the response."""
