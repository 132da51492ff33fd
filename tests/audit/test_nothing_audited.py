"""An audit that finds no line must not say that all is well."""

import pytest

from samples import write_config, write_mef

REPORT = "cmr_1681430400_14Apr2023"


def kinds(outcome):
    return outcome.code, [finding["kind"] for finding in outcome.json["findings"]]


@pytest.mark.parametrize("content", [b"", b"\r\n", b"minGtc,maxGtc,eventCount,mefName\n"])
def test_an_empty_report_is_a_finding(cli, local_store, content):
    local_store.put(REPORT, content)

    for place in (local_store.url, local_store.folder / REPORT):
        for days in [(), ("--date", "2023-04-14")]:
            assert kinds(cli("audit", place, *days, "--json")) == (3, ["empty-report"])


@pytest.fixture(params=[False, True], ids=["kept", "drained"])
def configured(request, tmp_path, spool, local_store):
    targets = {"billing": local_store.settings(drained=request.param)}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": targets})


@pytest.mark.parametrize("left", ["lst_", "mef_", ".mefpub"])
def test_reports_that_were_taken_away_are_a_finding(cli, configured, spool, local_store, left):
    write_mef(spool, 1, 10)
    cli("publish")
    for name in local_store.all_names():
        if not name.startswith(left):
            local_store.remove(name)

    assert kinds(cli("audit", local_store.url, "--json")) == (3, ["no-report"])


def test_a_target_that_never_got_a_mef_is_no_finding(cli, configured, local_store):
    assert cli("audit", local_store.url).code == 0
    for _ in range(2):
        assert cli("publish").code == 0
    assert cli("audit", local_store.url).code == 0


@pytest.mark.parametrize("command", ["audit", "verify"])
def test_the_url_of_a_target_with_a_control_place_is_not_called_sound(
    cli, tmp_path, spool, local_store, command
):
    (tmp_path / "control").mkdir()
    targets = {"billing": local_store.settings(control="control", folders="%Y/%m")}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": targets})
    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    (tmp_path / "mefpub.toml").unlink()

    assert kinds(cli(command, local_store.url, "--json")) == (3, ["no-report"])
