"""The commands of the event store, each in a file of its name."""
