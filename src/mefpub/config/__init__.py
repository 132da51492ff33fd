"""The settings, parsed and checked once."""
