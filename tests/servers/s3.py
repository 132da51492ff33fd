"""Fixtures for the s3 stores."""
