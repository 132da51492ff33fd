"""`mefpub statement`: delivered against loaded, and target against target."""
