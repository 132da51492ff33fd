"""What a publisher remembers of each target, and the state directory that contains it."""
