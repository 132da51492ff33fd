"""Fixtures for the gcs stores."""
