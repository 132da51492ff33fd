"""Seals: a signed statement of each closed day, which names the seal before it. Start at `sealer.py`."""
