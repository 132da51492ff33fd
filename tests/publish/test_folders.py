"""`folders`: each MEF lies in a folder named for the time in its name."""

import shutil

import pytest

import mefpub
from samples import line, mef_name, write_mef
from servers.store import FolderStore

DATED = "dt=%Y-%m-%d"
# 15 April in UTC, and 14 April in the report zone.
EVENING = 1681538286
NEXT_DAY = EVENING + 86400


def mefs(store):
    with mefpub.open_target(store.url, options=store.options) as target:
        return [path for path in target.filesystem.find("") if "mef_" in path]


def reported(store):
    return b"".join(map(store.get, store.names("rep_") + store.names("cmr_")))


def test_mefs_go_into_folders_by_the_report_zone_and_lists_keep_plain_names(cli, spool, set_target, store):
    set_target(store, folders="in/%Y/%m/%d")
    write_mef(spool, 1, 9)
    write_mef(spool, 10, 19, time=NEXT_DAY)
    assert cli("publish").code == 0
    assert mefs(store) == [f"in/2023/04/14/{mef_name(1, 9)}", f"in/2023/04/15/{mef_name(10, 19, NEXT_DAY)}"]
    assert reported(store) == line(1, 9) + line(10, 19, time=NEXT_DAY)
    shutil.rmtree(spool / ".mefpub")
    outcome = cli("publish", "--json")
    assert (outcome.code, outcome.json["published"]) == (0, 0)


@pytest.mark.parametrize("loses_ledger", [False, True])
def test_each_change_of_the_pattern_loses_and_resends_nothing(
    cli, spool, set_target, local_store, loses_ledger
):
    for gtc, settings in enumerate([{}, {"folders": DATED}, {"folders": "%Y"}, {}], 1):
        set_target(local_store, **settings)
        write_mef(spool, gtc, gtc)
        assert cli("publish").code == 0
        if loses_ledger:
            shutil.rmtree(spool / ".mefpub")
            for report in local_store.names("rep_"):
                local_store.remove(report)
    assert cli("publish").code == 0
    expected = [mef_name(1, 1), f"dt=2023-04-14/{mef_name(2, 2)}", f"2023/{mef_name(3, 3)}", mef_name(4, 4)]
    assert mefs(local_store) == sorted(expected)
    assert reported(local_store) == b"".join(line(gtc, gtc) for gtc in range(1, 5))


def test_a_command_with_only_the_url_follows_the_target(cli, spool, set_target, local_store, tmp_path):
    set_target(local_store, folders=DATED)
    write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    (tmp_path / "mefpub.toml").unlink()
    local_store.remove(*local_store.names("rep_"))
    assert cli("report", local_store.url).code == 0
    assert reported(local_store) == line(1, 9)
    write_mef(spool, 10, 19)
    assert cli("publish", "--spool", spool, "--to", local_store.url).code == 0
    assert mefs(local_store) == [f"dt=2023-04-14/{mef_name(10, 19)}", f"dt=2023-04-14/{mef_name(1, 9)}"]


def test_a_consumer_may_remove_a_folder_that_it_has_emptied(cli, spool, set_target, local_store):
    set_target(local_store, folders=DATED, drained=True)
    for gtc in (1, 2):
        write_mef(spool, gtc, gtc)
        assert cli("publish").code == 0
        assert mefs(local_store) == [f"dt=2023-04-14/{mef_name(gtc, gtc)}"]
        shutil.rmtree(local_store.folder / "dt=2023-04-14")


def test_a_time_beyond_any_calendar_still_has_a_folder(cli, spool, set_target, local_store):
    set_target(local_store, folders="%Y")
    write_mef(spool, 1, 9, time=10**19)
    assert cli("publish").code == 0
    assert mefs(local_store) == [f"9999/{mef_name(1, 9, 10**19)}"]


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("folders", "../%Y", "out of the target"),
        ("folders", "/srv/%Y", "out of the target"),
        ("folders", "%Y/../..", "out of the target"),
        ("folders", "%Y//%m", "one / between"),
        ("folders", "%Y\\%m", "may have only"),
        ("folders", "%c", "the fields %Y"),
        ("folders", "mef_%Y", "like a MEF"),
        ("folders", ".%Y", "hidden"),
        ("folders", "", "must be a pattern"),
        ("done_file", "done", "{name}"),
        ("done_file", "{name}", "{name}"),
        ("done_file", "{file}.done", "{name}"),
        ("done_file", "../{name}.done", "beside"),
        ("done_file", "{name}.gz", "name of a MEF"),
        ("done_file", "lst_{name}", "meta file"),
        ("file_mode", "0999", "octal"),
        ("file_mode", 640, "in quotes"),
        ("file_mode", "0040", "owner"),
        ("upload", "straight", "'direct'"),
    ],
)
def test_a_bad_setting_is_refused_when_the_configuration_is_read(
    cli, set_target, tmp_path, setting, value, cause
):
    store = FolderStore(tmp_path / "target")
    set_target(store, **{setting: value})
    outcome = cli("status")
    assert outcome.code == 2
    assert f"targets.billing.{setting}" in outcome.err and cause in outcome.err
