"""This machine: its clock, durable writes, locks, the process pool and the retry budget."""
