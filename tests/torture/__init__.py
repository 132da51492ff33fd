"""The installed command against real servers and a live consumer, with faults aimed at its commits."""
