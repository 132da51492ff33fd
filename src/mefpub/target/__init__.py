"""One open target: its connection, retries, clock and lease."""
