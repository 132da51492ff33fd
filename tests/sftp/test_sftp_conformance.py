"""The public suite on further SSH servers, and over the system's ssh."""

import os

import pytest

from mefpub.testing import BackendConformance, Place


def place_on(store, **options):
    def set_mtime(name, time):
        os.utime(store.folder / name, (time, time))

    options |= store.options
    stranger = Place(store.url.replace(f"//{store.server.user}@", "//no-such-user@"), options)
    return Place(store.url, options, set_mtime=set_mtime, wrong_login=stranger)


class TestDropbear(BackendConformance):
    @pytest.fixture
    def place(self, dropbear_store):
        return place_on(dropbear_store)


class TestAsyncSsh(BackendConformance):
    @pytest.fixture
    def place(self, asyncssh_store):
        return place_on(asyncssh_store)


class TestSystemSsh(BackendConformance):
    @pytest.fixture
    def place(self, openssh_store):
        return place_on(openssh_store, system_ssh=True)
