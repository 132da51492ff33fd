"""Finds where a GTC is, and repairs a target's gaps."""
