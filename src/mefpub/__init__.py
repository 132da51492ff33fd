"""Deliver MEFs exactly once, and prove that no transaction is missing or doubled."""
