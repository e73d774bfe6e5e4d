"""FastCGI, as a responder behind a web server."""
