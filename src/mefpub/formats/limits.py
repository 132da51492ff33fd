"""Bounds on what is read. Each is far above real use, and keeps a bad file from exhausting memory."""

# A real line has about 70 bytes.
MAX_LINE_BYTES = 64 * 1024
# A real day's report has about 200 KB.
MAX_LIST_BYTES = 128 * 1024 * 1024
MAX_CONFIG_BYTES = 1024 * 1024
MAX_LEASE_BYTES = 64 * 1024
