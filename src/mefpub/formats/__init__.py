"""Names, lines, GTC ranges and report days: pure values, with no I/O."""
