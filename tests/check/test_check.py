"""`check` on every backend, and on servers that misbehave."""

import os
import time

import pytest

from clocks import FakeClock
from mefpub import check_target, open_target
from mefpub.system.clock import Clock
from samples import EXAMPLE_REPORT, EXAMPLE_REPORT_NAME, EXAMPLE_ZONE, write_config, write_mef
from servers import free_port, wait_until
from servers.s3_front import refuse

EVERY = {"login", "listing", "write", "rename", "read back", "create-only", "replace", "hidden files"}
EVERY |= {"mtime", "skew", "zone", "lease", "remove"}
EVERY |= {"look", "names", "kept", "delete", "mode", "folder", "large file", "cut-off"}


class NoWaiting(Clock):
    def sleep(self, seconds):
        pass


def checks(store, *, clock=None, timezone="UTC", **settings):
    with open_target(timezone=timezone, clock=clock or NoWaiting(), **store.settings(**settings)) as target:
        return {check.name: check for check in check_target(target).checks}


def failed(found):
    return [name for name, check in found.items() if check.outcome == "failed"]


@pytest.mark.parametrize("drained", [False, True])
def test_a_working_target_passes_and_keeps_nothing(store, drained):
    found = checks(store, drained=drained)
    assert set(found) == EVERY | ({"staging"} if drained else set())
    assert {check.outcome for check in found.values()} <= {"ok", "warning"}, found
    assert store.all_names() == []


def test_no_upload_stays_on_minio(minio_store):
    def uploads():
        # Asked without a key, MinIO lists the uploads of every bucket, and so those of other tests.
        listing = minio_store.client.list_multipart_uploads(Bucket=minio_store.bucket)
        return {upload["UploadId"] for upload in listing.get("Uploads", [])}

    before = uploads()
    assert failed(checks(minio_store, drained=True)) == []
    assert minio_store.all_names() == []
    assert uploads() == before


def test_the_command_prints_a_line_for_each_check(cli, local_store):
    outcome = cli("check", local_store.url, "--tz", "UTC")
    assert (outcome.code, len(outcome.out.splitlines())) == (0, len(EVERY) + 1)
    assert {check["name"] for check in cli("check", local_store.url, "--json").json["checks"]} == EVERY


def test_a_dead_or_missing_target_exits_1_and_stops_no_other(cli, tmp_path, local_store):
    dead = {
        "url": "s3://bucket/mef",
        "retries": 0,
        "options": {"endpoint_url": f"http://127.0.0.1:{free_port()}"},
    }
    targets = {"dead": dead, "missing": {"url": "nowhere"}, "good": local_store.settings()}
    write_config(tmp_path / "mefpub.toml", {"timezone": "UTC", "targets": targets})
    outcome = cli("check", "--json")
    dead, missing, good = outcome.json["targets"]
    assert outcome.code == 1
    assert [check["outcome"] for check in dead["checks"]] == ["failed"] + ["skipped"] * (len(EVERY) - 2)
    assert "does not exist" in missing["error"] and not (tmp_path / "nowhere").exists()
    assert good["findings"] == []


def test_a_consumer_never_sees_a_name_that_is_not_ours(sftp_store):
    checks(sftp_store, drained=True)
    paths = {os.path.basename(path) for request, path in sftp_store.server.history if request != "stat"}
    assert {name for name in paths if not name.startswith(".mefpub-")} <= {sftp_store.folder.name, ""}
    assert len(paths) > 10


def test_a_store_that_ignores_conditions_is_found_out(s3_front, s3_store):
    s3_front.ignore_conditions()
    found = checks(s3_store)
    assert failed(found) == ["create-only", "replace"]
    assert "conditional_writes = false" in found["create-only"].hint
    s3_store.options["conditional_writes"] = False
    found = checks(s3_store)
    assert failed(found) == [] and "looks first" in found["create-only"].detail
    assert s3_store.all_names() == []


def test_a_store_that_refuses_conditions_is_said_to_look_first(s3_front, s3_store):
    s3_front.refuse_conditions()
    found = checks(s3_store)
    assert failed(found) == [] and found["create-only"].outcome == "warning"


def test_a_drained_bucket_must_let_uploads_be_listed(s3_front, s3_store):
    s3_front.permit_only_the_prefix()
    assert failed(checks(s3_store)) == []
    assert failed(checks(s3_store, drained=True)) == ["staging"]
    assert s3_store.all_names() == s3_store.uploads() == []


def test_files_that_cannot_be_removed_are_named(s3_front, s3_store):
    s3_front.on("delete", refuse(403, "AccessDenied"), times=None)
    found = checks(s3_store)
    [left] = s3_store.all_names()
    assert failed(found) == ["delete"] and found["remove"].detail == f"left behind: {left}"


@pytest.mark.parametrize(
    ("quirks", "name", "outcome"),
    [
        ({"dot_files": "hidden"}, "hidden files", "failed"),
        ({"full_at_close": True}, "write", "failed"),
        ({"extensions": set()}, "replace", "warning"),
        ({"rename": "overwrites"}, "create-only", "warning"),
        ({"unsupported": {"rename", "posix-rename"}}, "rename", "failed"),
        ({"mtime_offset": 600}, "skew", "failed"),
    ],
)
def test_a_servers_quirk_shows_in_its_line(sftp_store, quirks, name, outcome):
    vars(sftp_store.server.quirks).update(quirks)
    found = checks(sftp_store)
    assert found[name].outcome == outcome and found[name].hint
    assert set(failed(found)) <= {name}
    assert sftp_store.all_names() == []


@pytest.mark.parametrize("dot_files", ["hidden", "forbidden"])
@pytest.mark.parametrize("prefix", ["_mefpub", "tmp/mefpub"])
def test_the_hint_about_dot_files_works(sftp_store, dot_files, prefix):
    sftp_store.server.quirks.dot_files = dot_files
    found = checks(sftp_store)
    [name] = failed(found)
    assert 'staging_prefix = "_mefpub"' in f"{found[name].detail} {found[name].hint}"
    assert failed(checks(sftp_store, staging_prefix=prefix)) == []
    assert sftp_store.all_names() == []


@pytest.mark.parametrize(("seconds", "setting"), [(7200, "2h"), (-28800, "-8h"), (19800, "330m")])
def test_the_hint_about_local_time_works(sftp_store, seconds, setting):
    sftp_store.server.quirks.mtime_offset = seconds
    assert f'mtime_offset = "{setting}"' in checks(sftp_store)["skew"].hint
    assert failed(checks(sftp_store, mtime_offset=setting)) == []


@pytest.mark.parametrize("effect", ["lose reply", "link only", "hang up"])
def test_an_interrupted_rename_leaves_nothing(sftp_store, effect):
    sftp_store.server.fail("rename", effect)
    assert failed(checks(sftp_store)) == []
    assert sftp_store.all_names() == []


def test_an_interrupt_leaves_nothing(local_store):
    class Interrupted(Clock):
        def sleep(self, seconds):
            assert local_store.all_names()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        checks(local_store, clock=Interrupted())
    assert local_store.all_names() == []


def test_a_rename_that_stamps_the_file_anew_is_found(local_store):
    class Restamping(Clock):
        def sleep(self, seconds):
            for name in local_store.all_names():
                os.utime(local_store.folder / name, (time.time() + 5,) * 2)

    assert failed(checks(local_store, clock=Restamping())) == ["mtime"]


def test_what_a_killed_check_left_goes_with_the_next(local_store):
    old, young = (f".mefpub-stage-check-{digit * 24}" for digit in "01")
    local_store.put(old, b"", time.time() - 2 * 86400)
    local_store.put(young, b"")
    checks(local_store)
    assert local_store.all_names() == [young]


def test_the_zone_is_compared_with_the_vendors_reports(local_store):
    local_store.put(EXAMPLE_REPORT_NAME, EXAMPLE_REPORT)
    assert failed(checks(local_store)) == ["zone"]
    assert failed(checks(local_store, timezone=EXAMPLE_ZONE)) == []


def test_this_machines_wrong_clock_is_skew(local_store):
    found = checks(local_store, clock=FakeClock(time.time() + 1000))
    assert "behind" in found["skew"].detail and "NTP" in found["skew"].hint


def test_another_zone_and_a_vanished_mount_exit_3(cli, tmp_path, spool, local_store):
    write_config(
        tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": local_store.settings()}}
    )
    write_mef(spool, 1, 10)
    assert cli("publish").code == cli("check").code == 0
    outcome = cli("check", "--tz", "Asia/Tokyo")
    assert outcome.code == 3 and "--rezone" in outcome.out
    local_store.folder.rename(tmp_path / "unmounted")
    local_store.folder.mkdir()
    outcome = cli("check")
    assert outcome.code == 3 and "--adopt" in outcome.out


def test_it_works_beside_a_publisher_that_keeps_fencing(start, spool, local_store, caplog):
    service = start({"spool": {"path": spool}, "targets": {"t": local_store.settings(reconcile_every=0)}})
    service.wait_for_role("active")
    for n in range(10):
        write_mef(spool, n * 10 + 1, n * 10 + 10)
        found = checks(local_store)
        assert failed(found) == [] and "owned by a publisher" in found["lease"].detail
    wait_until(lambda: len(local_store.names("mef_")) == 10, "the MEFs")
    assert [record.message for record in caplog.records if record.levelname != "INFO"] == []


def test_publish_must_have_a_spool(cli, tmp_path, spool, local_store):
    def outcomes(*arguments):
        outcome = cli("check", "--json", *arguments)
        return outcome.code, [check["outcome"] for check in outcome.json["local_checks"]]

    settings = {"targets": {"t": local_store.settings()}}
    write_config(tmp_path / "mefpub.toml", settings)
    assert outcomes() == (3, ["failed", "skipped"]) and "no spool is set" in cli("check").out
    assert outcomes("--spool", spool) == (0, ["ok", "ok"])
    assert outcomes(spool) == (0, [])
    settings["spool"] = {"path": "unmounted"}
    write_config(tmp_path / "mefpub.toml", settings)
    assert outcomes() == (3, ["failed", "skipped"])
    write_config(tmp_path / "mefpub.toml", {**settings, "stream": {"path": "tree"}})
    assert outcomes() == (0, ["ok", "ok"]) and not (tmp_path / "unmounted").exists()
    write_config(
        tmp_path / "mefpub.toml", {**settings, "spool": {"path": spool}, "state": "mefpub.toml/state"}
    )
    assert outcomes() == (3, ["ok", "failed"])


def test_staging_is_ok_only_where_a_rename_is_known_to_be_atomic(sftp_store, local_store):
    sftp_store.server.quirks.extensions = set()
    staging = checks(sftp_store, drained=True)["staging"]
    assert staging.outcome == "warning" and "in doubt" in staging.detail and "atomic_rename" in staging.hint
    assert checks(sftp_store, drained=True, atomic_rename=True)["staging"].outcome == "ok"
    assert checks(local_store, drained=True)["staging"].outcome == "ok"
    assert checks(local_store, drained=True, atomic_rename=False)["staging"].outcome == "warning"


def test_a_write_that_a_library_may_repeat_is_stated(s3_store):
    s3_store.url = s3_store.url.replace("s3", "s3a", 1)
    s3_store.options = {"visibility": "put", "storage": s3_store.options}
    with open_target(timezone="UTC", **s3_store.settings(drained=True)) as target:
        result = check_target(target)
    assert [finding.kind for finding in result.findings] == ["repeated-put"]
    assert "put_once = true" in {check.name: check for check in result.checks}["repeated-put"].hint
    assert failed(checks(s3_store, drained=True, put_once=True)) == []


def test_a_name_that_publish_would_refuse_is_reported(cli, tmp_path, spool, local_store):
    def codes(**engine):
        settings = {**engine, "spool": {"path": spool}, "targets": {"t": local_store.settings()}}
        write_config(tmp_path / "mefpub.toml", {**settings, "state": f"state-{engine.get('engine')}"})
        return cli("check").code, cli("publish").code

    assert [codes(engine="east"), codes(engine="west"), codes()] == [(0, 0), (3, 2), (3, 2)]
    assert "engine 'east'" in cli("check").out
    (tmp_path / "mefpub.toml").unlink()
    assert cli("check", local_store.url).code == 0
