"""What is in a MEF: gzip, XML, compact MDC, and the count of its events."""
