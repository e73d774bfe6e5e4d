"""Entry points and wiring: the twistd service and the `uniform` command."""
