"""`stream archive` and `stream expire`."""

import gzip
import shutil
import time

import pytest

from clocks import ClockedDisk, FakeClock
from mefpub import GtcRange, TargetError, archive_stream, expire_stream, generate_mefs
from mefpub.registry.plugins import Registry
from mefpub_local.backend import LocalBackend
from stream_rig import DAY, age, ids, named_range, paths, plant, snapshot, stored, through

FOLDER = "sef_1537400001_1_30"
FILES = [f"{FOLDER}/sef_15374000{low:02}_{low}_{low + 9}.gz" for low in (1, 11, 21)]


def test_the_lifecycle_on_every_backend(cli, engine, store):
    engine.set("stream", archive=store.url, archive_options=store.options)
    engine.write(through(1, 35))
    assert cli("stream", "archive", "--json").json["directories"] == [FOLDER]
    assert paths(engine.tree)[:3] == FILES
    assert [store.get(path) for path in FILES] == [(engine.tree / path).read_bytes() for path in FILES]
    assert [file["path"] for file in cli("stream", "ls", store.url, "--json").json["files"]] == FILES
    assert cli("stream", "check", "archive").code == 0
    (engine.tree / FILES[1]).unlink()
    assert cli("generate", "--flush").code == 0
    assert engine.billed() == ids(through(1, 35))
    assert cli("stream", "fill").code == 0
    assert paths(engine.tree)[:3] == FILES
    assert cli("stream", "expire", "--json").json["removed"] == []
    engine.set("stream", retention="0s")
    assert cli("stream", "expire", "--json").json["removed"] == FILES
    assert store.all_names() == [".mefpub-expired_1_30"]
    assert stored(engine.tree) == through(31, 35)


def test_opaque_files_are_archived_and_expired_by_name(cli, engine):
    engine.set("generate", enabled=False)
    plant(engine.tree, "rdy_99_1_20/evt_99_1_10.gz", "rdy_99_1_20/evt_7_11_20", "dir_1_21_30/evt_1_21_30.gz")
    before = snapshot(engine.folder)
    assert "would archive sef_99_1_20" in cli("stream", "archive", "--dry-run").out
    assert snapshot(engine.folder) == before
    assert cli("stream", "archive").code == 0
    assert paths(engine.archive) == ["sef_99_1_20/sef_99_1_10.gz", "sef_99_1_20/sef_7_11_20"]
    engine.set("stream", retention="0s")
    before = snapshot(engine.folder)
    assert "would remove 2 archived files and 2 local" in cli("stream", "expire", "--dry-run").out
    assert snapshot(engine.folder) == before
    assert cli("stream", "expire").code == 0
    assert (paths(engine.archive), paths(engine.tree)) == ([], ["dir_1_21_30/evt_1_21_30.gz"])


def test_the_archive_is_not_needed_until_something_is_sealed(cli, engine):
    engine.archive.rmdir()
    engine.write(through(1, 20))
    assert cli("stream", "archive").code == 0
    engine.write(through(21, 30))
    outcome = cli("stream", "archive")
    assert (outcome.code, "does not exist" in outcome.err, engine.archive.exists()) == (1, True, False)


def test_a_copy_that_differs_never_gets_its_name(engine, monkeypatch):
    def garble(backend, uploads):
        [staged] = honest(backend, uploads)
        (engine.archive / staged.token).write_bytes(bytes(uploads[0].size))
        return [staged]

    honest = LocalBackend.stage
    engine.write(through(1, 30))
    monkeypatch.setattr(LocalBackend, "stage", garble)
    with pytest.raises(TargetError, match="differs"):
        archive_stream(engine.config, clock=FakeClock(0))
    assert paths(engine.archive) == []
    assert all("/evt_" in path for path in paths(engine.tree))


def test_other_content_is_a_conflict_and_the_same_records_are_not(cli, engine):
    engine.write(through(1, 60))
    same, other = (path.replace("/evt", "/sef") for path in paths(engine.tree)[:2])
    plant(engine.archive, other)
    records = gzip.decompress((engine.tree / paths(engine.tree)[0]).read_bytes())
    (engine.archive / same).write_bytes(gzip.compress(records[:50]) + gzip.compress(records[50:]))
    theirs = (engine.archive / other).read_bytes()
    outcome = cli("stream", "archive", "--json")
    assert (outcome.code, outcome.json["directories"]) == (3, ["sef_1537400031_31_60"])
    assert [named_range(finding["file"]) for finding in outcome.json["findings"]] == [(11, 20)]
    assert (engine.archive / other).read_bytes() == theirs
    (engine.archive / other).unlink()
    assert cli("stream", "archive").code == 0
    assert stored(engine.archive) == through(1, 60)


def test_two_pods_that_archived_the_same_directory_leave_one_copy(engine):
    engine.write(through(1, 30))
    archive_stream(engine.config)
    shutil.copytree(engine.archive / FOLDER, engine.archive / FOLDER.replace("sef", "rdy"))
    (engine.tree / FOLDER).rename(engine.tree / FOLDER.replace("sef", "rdy"))
    in_progress = engine.archive / f".mefpub-0badcafe-stage-file-{'0' * 24}"
    in_progress.touch()
    archive_stream(engine.config)
    assert sorted(engine.archive.iterdir()) == [in_progress, engine.archive / FOLDER]


def test_an_unconsumed_file_is_kept_and_expiry_is_no_gap(cli, engine):
    engine.write([*through(1, 10), *through(21, 30)])
    generate_mefs(engine.config, flush=True)
    engine.write([*through(11, 20), 31])
    archive_stream(engine.config)
    age(engine.archive, DAY + 1)
    outcome = cli("stream", "expire", "--json")
    assert (outcome.code, outcome.json["kept"]) == (3, [FILES[1]])
    assert (stored(engine.archive), stored(engine.tree)) == (through(11, 20), [*through(11, 20), 31])
    for tree in ("tree", "archive"):
        assert cli("stream", "check", tree).code == 0
    assert cli("stream", "fill").code == 0
    assert engine.write(through(1, 31)).stored == 0
    generate_mefs(engine.config, flush=True)
    assert cli("stream", "expire").code == 0
    assert [path.name for path in engine.archive.iterdir()] == [".mefpub-expired_1_30"]
    assert (stored(engine.tree), engine.billed()) == ([31], ids(through(1, 31)))


def test_a_real_gap_outlives_the_expiry_of_the_file_before_it(cli, engine):
    engine.write([*through(1, 30), 35])
    archive_stream(engine.config)
    generate_mefs(engine.config, flush=True)
    age(engine.archive, DAY + 1)
    expire_stream(engine.config)
    assert [(gap["min_gtc"], gap["max_gtc"]) for gap in cli("stream", "check", "--json").json["gaps"]] == [
        (31, 34)
    ]


@pytest.mark.parametrize("ahead", [-3 * DAY, 0, 3 * DAY])
def test_retention_goes_by_the_archives_clock(engine, ahead):
    clock = FakeClock(time.time())
    given = {"clock": clock, "plugins": Registry([ClockedDisk(clock, ahead)])}
    engine.set("stream", archive=f"clocked://{engine.archive}")
    engine.write(through(1, 30))
    generate_mefs(engine.config, flush=True, **given)
    archive_stream(engine.config, **given)
    clock.advance(DAY - 5)
    assert expire_stream(engine.config, **given).removed == ()
    clock.advance(10)
    assert list(expire_stream(engine.config, **given).removed_local) == FILES
    assert engine.write([30, 31]).gtcs == (GtcRange(31, 31),)


def test_a_local_copy_stays_if_the_archive_lost_its_own(cli, engine):
    engine.write(through(1, 30))
    generate_mefs(engine.config, flush=True)
    archive_stream(engine.config)
    shutil.rmtree(engine.archive / FOLDER)
    age(engine.tree, 2 * DAY)
    outcome = cli("stream", "expire", "--json")
    assert (outcome.code, outcome.json["kept"], paths(engine.tree)) == (3, FILES, FILES)


def test_settings_without_the_spool_still_respect_what_generate_has_left(cli, engine):
    engine.write(through(1, 10))
    generate_mefs(engine.config, flush=True)
    engine.write(through(11, 30))
    archive_stream(engine.config)
    engine.set("spool", path=None)
    engine.set("stream", retention="0s")
    assert cli("stream", "expire", "--json").json["kept"] == FILES[1:]
