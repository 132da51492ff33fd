import pytest

from samples import write_config


@pytest.fixture
def configure(tmp_path, spool):
    """Makes a store the only target of the commands."""

    def write(store, **settings):
        target = store.settings(**{"retries": 0, **settings})
        write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"it": target}})
        return store

    return write
