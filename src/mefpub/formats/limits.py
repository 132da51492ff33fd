"""Bounds on what is read. Each is far above real use, and keeps a bad file from exhausting memory."""

# A real line has about 70 bytes.
MAX_LINE_BYTES = 64 * 1024
# A real day's report has about 200 KB.
MAX_LIST_BYTES = 128 * 1024 * 1024
# A file with this many lines that name no MEF is something other than a report.
MAX_STRAY_LINES = 10_000
MAX_CONFIG_BYTES = 1024 * 1024
MAX_LEASE_BYTES = 64 * 1024
# A real configuration nests 4 deep.
MAX_CONFIG_DEPTH = 32

# The engine closes a MEF at 100 MB.
MAX_CONTENT_BYTES = 16 * 1024**3
# Real content shrinks about tenfold. The ratio is judged only past the first GiB, to stop a bomb early.
MAX_INFLATION = 500
INFLATION_FREE_BYTES = 1024**3
# Also the size of one read, since a header must fit in the reader's buffer.
MAX_GZIP_HEADER_BYTES = 128 * 1024
# One XML tag, one DOCTYPE or one CMDC string. A whole real event has a few KB.
MAX_TOKEN_BYTES = 8 * 1024 * 1024
MAX_NESTING = 1000
# One line of `stream write`. A real transaction has a few KB.
MAX_TRANSACTION_BYTES = 8 * 1024 * 1024
