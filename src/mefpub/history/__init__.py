"""`history`: what was delivered when, and what operators decided."""
