"""`resend`: delivered MEFs, sent again on purpose."""
