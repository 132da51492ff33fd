"""Makes MEFs from event files, each event exactly once."""
