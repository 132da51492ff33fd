"""The SSH connection: how to reach a host, whether to trust it, and the login."""
