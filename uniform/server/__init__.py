"""The running service: its flags, its playbooks and its console."""
