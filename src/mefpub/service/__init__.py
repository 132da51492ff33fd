"""The long-running publisher."""
