import pytest

from samples import write_config


@pytest.fixture
def set_target(spool, tmp_path):
    """Writes a configuration whose one target, `billing`, is this store with these settings."""

    def write(store, *, top=(), **settings):
        tables = {"spool": {"path": spool}, "targets": {"billing": store.settings(**settings)}}
        write_config(tmp_path / "mefpub.toml", {"timezone": "America/Los_Angeles", **tables, **dict(top)})

    return write
