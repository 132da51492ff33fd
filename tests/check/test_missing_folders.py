"""A folder or bucket that does not exist is no fault of the login."""

from samples import write_config


def test_check_blames_the_listing(cli, store, spool, tmp_path):
    scheme = store.url.partition("://")[0]
    store.url = f"{scheme}://never-made/mef" if scheme in ("s3", "gs") else f"{store.url}/never-made"
    write_config(
        tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"billing": store.settings()}}
    )
    outcome = cli("check")
    rows = {words[0]: words[1] for row in outcome.out.splitlines() if len(words := row.split()) > 1}
    assert (outcome.code, rows["login"], rows["listing"]) == (1, "ok", "FAILED")
    assert "does not exist" in outcome.out
