"""Compares a target's reports, meta files and MEFs."""
