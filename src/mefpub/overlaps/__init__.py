"""Trimming: which events of a MEF are delivered already, the MEF without them, and the record of that."""
