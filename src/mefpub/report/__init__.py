"""Meta files and daily reports on one target."""
