"""A built-in backend."""
