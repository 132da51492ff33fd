"""Whether a target and this machine are fit to use."""
