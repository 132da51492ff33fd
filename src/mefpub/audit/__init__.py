"""Proof and repair: gaps, overlaps, verify, trace and recover."""
