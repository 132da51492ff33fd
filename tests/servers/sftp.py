"""Fixtures for the sftp stores."""
