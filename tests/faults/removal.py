"""Takes a safeguard out of mefpub for the length of a `with` block."""

from unittest.mock import patch


def skipped(owner, name):
    return patch.object(owner, name, lambda *arguments, **options: None)


def changed(owner, name, change):
    """`change` gets the real function, and then the arguments."""
    real = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments, **options: change(real, *arguments, **options))
