"""`init`: a first configuration."""
