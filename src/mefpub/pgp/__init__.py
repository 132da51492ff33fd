"""OpenPGP: keys, encrypted and signed copies of spool files, and a check of messages that needs no key.

`keys`, `encryptor` and `framing` can be imported without the extra `pgp`. The other modules need it.
"""
