"""A stream_events tree: how its files are listed, read and locked."""
