"""From the spool to the targets: event counts, the ledger and delivery."""
