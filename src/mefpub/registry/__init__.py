"""Loads the installed plugins, and validates what they offer."""
