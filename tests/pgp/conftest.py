from types import SimpleNamespace

import pytest

from servers.gnupg import GnuPG


@pytest.fixture(scope="session")
def gpg():
    with GnuPG() as gpg:
        yield gpg


@pytest.fixture(scope="session")
def pairs(gpg, tmp_path_factory):
    """Valid keys by name, each with its `fingerprint`, and the files `public` and `private`."""
    folder = tmp_path_factory.mktemp("keys")
    pairs = {}
    for name, algorithm in {"curve": "ed25519", "rsa": "rsa2048", "sender": "ed25519"}.items():
        key = gpg.new_pair(f"{name} <{name}@example.net>", algorithm)
        pair = SimpleNamespace(fingerprint=key, public=folder / f"{name}.pub", private=folder / f"{name}.key")
        pair.public.write_bytes(gpg.public(key))
        pair.private.write_bytes(gpg.private(key))
        pairs[name] = pair
    return pairs
