"""A closed report past `meta_retention` is read once, and all that it says still counts."""

import os
import shutil

import pytest

import mefpub
from mefpub_local.backend import LocalBackend
from samples import mef_name, write_mef
from seal.rig import DAY, NOON, Rig, day, edit, kinds, new_pair, report_name

TODAY = 20
OLD = [report_name(number) for number in range(3)]


def mef(number, low=None):
    """The name and line of a MEF that was made on that day. Its GTCs follow those of the day before."""
    low = low or number * 10 + 1
    name = mef_name(low, low + 9, int(NOON + number * DAY))
    return name, f"{low},{low + 9},3,{name}\n"


class History(Rig):
    """An earlier publisher has left three old reports of one MEF each."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments)
        self.key, self.read = None, []
        self.settings = {"meta_retention": "2d", "reconcile_every": 0, "duplicates": "send", **settings}
        self.clock.set(NOON + TODAY * DAY)
        for number, name in enumerate(OLD):
            (self.folder / name).write_text(mef(number)[1])

    @property
    def config(self):
        return mefpub.make_config({"timezone": "UTC", "state": self.state, "spool": {"path": self.spool}})

    @property
    def cache(self):
        return next(self.state.glob("*.cache"))

    def reads(self, **how):
        """The old reports that a pass reads."""
        self.read.clear()
        assert self.deliver(**how).published == 0
        return sorted({name for name in self.read if name.startswith("cmr_")})

    def add(self, folder, number, low=None):
        low = low or number * 10 + 1
        return write_mef(folder, low, low + 9, time=int(NOON + number * DAY))

    def add_meta(self, line, *, on, made=TODAY):
        low, high, _ = line.split(",", 2)
        path = self.folder / f"lst_{low}_{high}_{int(NOON + made * DAY)}.txt"
        path.write_text(line)
        os.utime(path, (NOON + on * DAY,) * 2)
        return path

    def append(self, number, line):
        with (self.folder / report_name(number)).open("a") as file:
            file.write(line)

    def lines(self, number):
        return (self.folder / report_name(number)).read_text().splitlines(keepends=True)

    def totals(self):
        status = self.status()
        return status.files, status.events


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return new_pair(tmp_path_factory.mktemp("keys"), "east")


@pytest.fixture(params=["90d", "5d"], ids=["with rows", "pruned"])
def site(request, tmp_path, spool, pair, monkeypatch):
    site, read = (
        History(tmp_path, spool, pair, drained=True, ledger_retention=request.param),
        LocalBackend.read,
    )

    def noting(backend, names, limit):
        site.read += names
        return read(backend, names, limit)

    monkeypatch.setattr(LocalBackend, "read", noting)
    return site


def test_only_a_changed_report_is_read_again(site):
    assert (site.reads(), site.reads(), site.reads(on=TODAY + 1)) == (OLD, [], [])

    site.append(1, mef(1, 101)[1])

    assert (site.reads(), site.reads()) == ([OLD[1]], [])


def test_a_report_is_not_read_again_when_it_becomes_old(site):
    site.deliver((31, 40))
    site.deliver(on=TODAY + 1)
    site.deliver()

    assert (site.reads(on=TODAY + 5), site.reads(), site.totals()) == ([], [], (4, 12))


def test_a_target_that_keeps_its_mefs_has_no_orphans_and_reads_no_old_report(site):
    site.settings["drained"] = False
    site.add(site.folder, 0)
    assert (site.reads(), site.reads()) == (OLD, [])

    site.add(site.folder, 1)
    assert (site.reads(), site.reads()) == ([OLD[1]], [])

    (site.folder / OLD[0]).write_text(mef(0, 101)[1])
    site.lose_state()
    site.clock.advance(DAY)
    assert [each.file for each in site.deliver(findings=["orphan"]).findings] == [mef(0)[0]]


def test_a_line_that_is_added_to_an_old_report_keeps_its_mef_from_going_out(site):
    site.deliver()
    site.append(1, mef(1, 101)[1])
    site.deliver()
    site.add(site.spool, 1, 101)

    assert site.deliver().published == 0


def test_an_edit_that_keeps_the_size_and_the_mtime_is_noticed(site):
    site.deliver()
    before = (path := site.folder / OLD[1]).stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text(mef(1)[1].replace("mef_", "mfe_"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    for _ in range(2):
        assert site.deliver(findings=["unreadable-line"]).findings[0].file == OLD[1]

    edit(path, b"mfe_", b"mef_")
    site.deliver()


@pytest.mark.parametrize("to", [0, 1, 7])
def test_a_redated_meta_file_lists_its_mef_on_that_day_once(site, to):
    meta = site.add_meta(mef(2)[1], on=2)
    assert site.deliver().reported == 0

    os.utime(meta, (NOON + to * DAY,) * 2)

    assert [site.deliver().reported for _ in range(2)] == [1, 0]
    assert site.lines(to).count(mef(2)[1]) == 1
    assert (site.lines(2), site.totals()) == ([mef(2)[1]], (3, 9))
    site.lose_state()
    assert (site.deliver(on=TODAY + 1).reported, site.totals()) == (0, (3, 9))


def test_an_old_meta_file_that_comes_back_is_purged_and_leaves_no_doubt(site):
    site.deliver()
    meta = site.add_meta(mef(1)[1], on=1, made=1)

    result = site.deliver()

    assert (result.reported, result.purged) == (0, (meta.name,))


def test_a_meta_file_is_purged_once_old_reports_cover_its_unsent_mef(site):
    site.settings["drained"] = False
    site.deliver()
    covered, uncovered = (site.add_meta(mef(4, low)[1], on=4, made=4) for low in (6, 26))

    assert site.deliver().purged == (covered.name,)
    assert uncovered.exists()


@pytest.mark.parametrize("loss", ["cache", "end of the cache", "inside of the cache", "state"])
def test_nothing_is_overlooked_or_sent_again_after_a_loss(site, loss):
    site.deliver()
    data = site.cache.read_bytes()
    if loss == "state":
        site.lose_state()
    elif loss == "cache":
        site.cache.unlink()
    else:
        site.cache.write_bytes(data[:4096] + (b"?" * (len(data) - 4096) if "inside" in loss else b""))
    site.append(1, mef(1, 101)[1])

    assert (site.reads(on=TODAY + 1), site.reads()) == (OLD, [])

    for number, low in [(0, 1), (1, 101), (2, 21)]:
        site.add(site.spool, number, low)
    assert site.deliver().published == 0


def test_a_restored_ledger_learns_what_the_cache_has_seen_since(site):
    site.deliver()
    [ledger] = site.state.glob("*.ledger.sqlite")
    backup = ledger.read_bytes()
    site.append(1, mef(1, 101)[1])
    site.deliver()
    ledger.write_bytes(backup)
    site.deliver()
    site.add(site.spool, 1, 101)

    assert site.deliver().published == 0


def test_an_old_line_ends_a_doubt(site):
    site.add_meta(mef(1, 101)[1], on=1, made=1)
    site.add(site.spool, 1, 101)
    site.deliver(findings=["in-doubt"])

    site.append(1, mef(1, 101)[1])

    # The spool is looked at before the reconcile.
    assert site.deliver(findings=["in-doubt"]).published == site.deliver().published == 0


def test_a_rebuilt_ledger_counts_each_mef_once_and_knows_the_gaps(site):
    site.append(1, mef(1)[1])
    site.append(2, mef(0)[1] + mef(2, 41)[1])

    site.deliver()

    assert site.totals() == (4, 12)
    site.settings["duplicates"] = "hold"
    twin, _ = write_mef(site.spool, 41, 50), write_mef(site.spool, 31, 40)
    result = site.deliver(findings=["held"])
    assert (result.published, result.findings[0].file) == (1, twin.name)


def test_a_longer_meta_retention_makes_a_report_recent_again(site):
    site.deliver()
    site.settings["meta_retention"] = "30d"

    assert (site.reads(), site.reads(), site.totals()) == (OLD, [], (3, 9))


@pytest.mark.parametrize("has_state", [True, False])
def test_a_dry_run_plans_no_mef_of_an_old_report(site, has_state):
    if has_state:
        site.deliver()
    site.add(site.spool, 1)
    new = site.add(site.spool, 3)

    with site.target() as target:
        [result] = mefpub.publish_spool(site.config, [target], dry_run=True).targets

    assert (result.planned, kinds(result)) == ((new.name,), [])


def test_history_has_the_mefs_of_old_reports(site):
    site.deliver()

    with site.target() as target:
        history = mefpub.read_history(site.config, target, [mef(1)[0]])

    assert [(each.name, each.events) for each in history.deliveries] == [(mef(1)[0], 3)]


def test_the_report_command_reads_every_report(site):
    site.deliver()
    site.read.clear()

    assert site.report().findings == ()
    assert set(OLD) <= set(site.read)


def test_the_first_seal_knows_the_gtcs_of_old_reports(site, pair):
    site.deliver((26, 35), (41, 50))
    site.key = shutil.copy(pair.private, site.top / "seal.key.asc")

    site.deliver(on=TODAY + 1)

    seal = site.seal(TODAY)
    assert seal["day"] == str(day(TODAY))
    assert [[(each["min_gtc"], each["max_gtc"]) for each in seal[key]] for key in ("gaps", "overlaps")] == [
        [(36, 40)],
        [(26, 30)],
    ]
