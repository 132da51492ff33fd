"""Whether everything is delivered, from the spool and the ledgers alone."""
