"""The long-running publisher, and what an operator asks of it."""
