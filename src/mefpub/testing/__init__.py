"""The conformance suite for backends. It needs pytest."""

from mefpub.testing.place import Place
from mefpub.testing.suite import BackendConformance

__all__ = ["BackendConformance", "Place"]
