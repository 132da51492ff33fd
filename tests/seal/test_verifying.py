"""What `verify`, `verify --seals` and the manual's recipe find, and the ways out."""

import json
import os
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

import mefpub
from manual import ROOT, blocks
from mefpub.formats.names import ReportName
from mefpub.pgp.signatures import sign_detached
from mefpub.seal.sealer import load_seal_key
from samples import line, mef_bytes, mef_name, write_config, write_mef
from seal.rig import NOON, day, edit, kinds, new_pair, report_name, seal_name
from servers.gnupg import LONG_AGO, GnuPG

[RECIPE] = blocks((ROOT / "docs/reference/seals.md").read_text(), "sh")
MEF = mef_name(1, 10)


def by_hand(rig, **more):
    environment = {"PATH": os.environ["PATH"], "TMPDIR": str(rig.top), "KEYS": str(rig.pair.public), **more}
    return subprocess.run(
        ["sh", "-c", RECIPE], cwd=rig.copy(), env=environment, capture_output=True, text=True
    )


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def sign_with_another_key(rig):
    path, key = rig.folder / seal_name(1), load_seal_key(new_pair(rig.top, "other").private, NOON)
    path.with_suffix(".json.asc").write_bytes(sign_detached(key, path.read_bytes()))


def put_in_place_of_the_newest(rig):
    for suffix in ("", ".asc"):
        shutil.copy(rig.folder / (seal_name(2) + suffix), rig.folder / (seal_name(3) + suffix))


REPORT_EDITS = {
    "count": lambda rig: edit(rig.folder / report_name(0), b"10,3,", b"10,2,"),
    "line ends": lambda rig: edit(rig.folder / report_name(0), b"\n", b"\r\n"),
    "line added": lambda rig: append(rig.folder / report_name(0), line(91, 95)),
    "report on an empty day": lambda rig: (rig.folder / report_name(2)).write_bytes(line(91, 95)),
}
CHANGES = {
    **{name: (change, ["report-changed"]) for name, change in REPORT_EDITS.items()},
    "line removed": (lambda rig: edit(rig.folder / report_name(0), line(1, 10), b""), ["report-changed"]),
    "report removed": (lambda rig: rig.remove(report_name(1)), ["report-changed"]),
    "mef rewritten": (lambda rig: (rig.folder / MEF).write_bytes(mef_bytes(3, "2-")), ["damaged"]),
    "mef removed": (lambda rig: rig.remove(MEF), ["missing"]),
    "day removed": (lambda rig: rig.remove(seal_name(1), report_name(1), mef_name(21, 30)), ["seal-missing"]),
    "empty day removed": (lambda rig: rig.remove(seal_name(2)), ["seal-missing"]),
    "first day removed": (lambda rig: rig.remove(seal_name(0), report_name(0)), ["seal-missing"]),
    "two days removed": (lambda rig: rig.remove(seal_name(1), seal_name(2)), ["seal-missing"] * 2),
    "seal edited": (
        lambda rig: edit(rig.folder / seal_name(3), b'"events": 3', b'"events": 2'),
        ["seal-invalid"],
    ),
    "signature removed": (lambda rig: rig.remove(f"{seal_name(3)}.asc"), ["seal-invalid"]),
    "signature emptied": (lambda rig: (rig.folder / f"{seal_name(3)}.asc").write_text(""), ["seal-invalid"]),
    "seal renamed": (put_in_place_of_the_newest, ["seal-invalid"]),
    "another key": (sign_with_another_key, ["unknown-signer"]),
}


def test_an_untouched_copy_passes_both_ways(week):
    week.deliver_late(51, 60, 1)
    week.report()

    audit, recipe = week.audit(), by_hand(week)

    assert (kinds(audit), audit.seals, audit.late_seals, audit.matching, audit.events) == ([], 5, 1, 5, 15)
    assert (audit.first_day, audit.last_day, audit.last_seal) == (day(0), day(3), seal_name(1, 2))
    assert (recipe.returncode, recipe.stdout) == (0, f"intact, up to {day(3)}\n"), recipe.stderr


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_found_by_the_command_and_by_hand(week, name):
    change, expected = CHANGES[name]

    change(week)

    assert kinds(week.audit()) == expected
    assert by_hand(week).returncode != 0


def test_a_mef_that_was_added_is_found(week):
    write_mef(week.folder, 5, 15)

    assert kinds(week.audit()) == ["orphan"]


def test_the_removal_of_the_newest_days_shows_by_what_is_left_or_by_asking_for_them(week):
    week.remove(seal_name(3), report_name(3))
    assert kinds(week.audit()) == ["orphan", "unsealed"]

    week.remove("rep_", mef_name(31, 40), mef_name(41, 50))

    assert (kinds(week.audit()), week.audit().last_day) == ([], day(2))
    assert kinds(week.audit(last=day(3))) == ["unsealed"]


def test_a_copy_of_some_days_is_verified_for_those(week):
    week.remove(seal_name(0), report_name(0), MEF, report_name(3))

    audit = week.audit(first=day(1), last=day(2))

    assert (kinds(audit), audit.seals, audit.matching) == ([], 2, 1)
    assert kinds(week.audit(first=day(1))) == ["report-changed"]


@pytest.mark.parametrize("drained", [False, True])
def test_encrypted_mefs_in_dated_folders_need_no_private_key(rig, drained):
    rig.settings |= {"encrypt_to": [rig.pair.public], "folders": "dt=%Y/%m-%d", "drained": drained}
    rig.deliver((1, 10), (11, 20))
    rig.deliver(on=1)
    first, second = sorted(rig.folder.rglob("*.gpg"))
    taken = {"TAKEN": "--ignore-missing"} if drained else {}
    if drained:
        second.unlink()
    assert (kinds(rig.audit()), by_hand(rig, **taken).returncode) == ([], 0)

    data = first.read_bytes()
    first.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    rig.lose_state()

    assert kinds(rig.audit()) == kinds(rig.verify(deep=True)) == ["damaged"]
    assert by_hand(rig, **taken).returncode != 0


@pytest.mark.parametrize("knows", ["ledger", "seals"])
def test_verify_finds_what_only_the_ledger_or_the_seals_know(week, knows):
    week.remove("lst_", *(["seal_"] if knows == "ledger" else []))
    if knows == "seals":
        week.lose_state()
    assert kinds(week.verify(deep=True)) == []

    (week.folder / MEF).write_bytes(mef_bytes(3, "other events"))
    edit(week.folder / report_name(1), b",3,", b",2,")
    week.remove(report_name(3), mef_name(31, 40))

    by_lines = ["count-mismatch", "line-removed"] if knows == "ledger" else ["report-changed"] * 2
    assert kinds(week.verify()) == sorted([*by_lines, "damaged"])
    assert set(kinds(week.verify(deep=True))) == {*by_lines, "count-mismatch", "damaged"}


@pytest.mark.parametrize("name", REPORT_EDITS)
@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_changed_report_is_not_sealed_again_and_is_restored_byte_for_byte(week, name, has_ledger):
    week.settings["drained"] = True
    before = {path.name: path.read_bytes() for path in week.folder.glob("cmr_*")}
    REPORT_EDITS[name](week)
    if not has_ledger:
        week.lose_state()
    assert week.deliver(on=5, findings=["report-changed"]).sealed == (seal_name(4),)

    assert kinds(week.report(restore=day(2 if "empty" in name else 0))) == kinds(week.report()) == []

    assert {p.name: p.read_bytes() for p in week.folder.glob("cmr_*") if p.name != report_name(4)} == before
    assert len(list(week.folder.glob(".mefpub-replaced-*"))) == 1
    assert (kinds(week.audit()), kinds(week.verify()), week.audit().seals) == ([], [], 5)


def test_an_edit_does_not_pass_with_a_late_mef_and_a_restore_keeps_that_mef(week):
    REPORT_EDITS["count"](week)
    week.deliver_late(51, 60, 0)
    assert kinds(week.report()) == ["report-changed"]

    assert week.report(restore=day(0)).sealed == (seal_name(0, 2),)

    assert (week.folder / report_name(0)).read_bytes() == line(1, 10) + line(11, 20) + line(51, 60)
    assert kinds(week.audit()) == []


def test_a_report_in_another_layout_is_restored_with_an_amendment(rig):
    report = rig.folder / report_name(-1)
    report.write_bytes(line(1, 10).replace(b"\n", b"\r\n"))
    write_mef(rig.folder, 1, 10)
    rig.deliver()
    edit(report, b",3,", b",2,")

    rig.report(restore=day(-1))

    assert (kinds(rig.audit()), [each.kind for each in rig.audit().amendments]) == ([], ["restored"])


@pytest.mark.parametrize("name", ["count", "day removed", "empty day removed", "seal edited", "another key"])
def test_what_an_operator_accepts_stays_on_record(week, name):
    CHANGES[name][0](week)
    number = {"count": 0, "empty day removed": 2, "seal edited": 3}.get(name, 1)

    week.report(accept=day(number), reason='ticket "7"')
    week.deliver(on=5)

    audit = week.audit()
    assert (kinds(audit), [(a.kind, a.reason) for a in audit.amendments]) == (
        [],
        [("accepted", 'ticket "7"')],
    )


def test_a_seal_that_is_damaged_in_any_field_is_a_finding(week):
    path = week.folder / seal_name(3)
    fields = json.loads(path.read_bytes())
    wrong = [{**fields, key: [{"file": 7}]} for key in fields if key not in ("totals", "gtcs", "day")]
    wrong += [[], {**fields, "version": 2}, {**fields, "mefs": [{**fields["mefs"][0], "file": "../x"}]}]
    for data in (*(json.dumps(each).encode() for each in wrong), b"", b"\xff\xfe", b"[" * 100_000):
        path.write_bytes(data)

        assert kinds(week.verify()) == ["seal-invalid"]
    assert kinds(week.report()) == ["seal-invalid"]


def test_a_key_proves_what_it_signed_before_it_expired_and_nothing_once_it_is_revoked(week):
    with GnuPG() as gpg:
        key = gpg.new_key("old", expires=LONG_AGO + 86400)
        for name in week.seals():
            signed = gpg.run(
                "--armor", "--detach-sign", input=(week.folder / name).read_bytes(), at=LONG_AGO + 9
            )
            (week.folder / f"{name}.asc").write_bytes(signed.stdout.replace(b"\n", b"\r\n"))
        (public := week.top / "old.asc").write_bytes(gpg.public(key))
        assert (kinds(week.audit(public)), week.audit(public).signers) == ([], {key: 4})
        assert by_hand(week, KEYS=str(public)).returncode == 0

        append(public, gpg.revocation(key))

    assert week.audit(public).finding_counts == {"seal-invalid": 4}
    assert by_hand(week, KEYS=str(public)).returncode != 0


def long_closed(store):
    """A report of three days ago, and its MEF."""
    then = datetime.fromtimestamp(time.time(), UTC).date() - timedelta(days=3)
    store.put(MEF, mef_bytes(3))
    return str(ReportName.of(then, UTC, closed=True))


def test_every_backend_is_sealed_and_verified(cli, tmp_path, spool, store, pair):
    store.put(long_closed(store), line(1, 10))
    settings = {
        "spool": {"path": spool},
        "seal": {"key": pair.private},
        "targets": {"billing": store.settings()},
    }
    write_config(tmp_path / "mefpub.toml", settings)
    write_mef(spool, 11, 20)

    sealed = cli("publish", "--json").json["sealed"]
    assert len(sealed) >= 3
    assert cli("verify", "--seals").code == cli("verify", "--deep", "--workers", 1).code == 0
    store.put(MEF, mef_bytes(3, "other"))

    assert cli("verify", "--seals", "--key", pair.public, "--json").json["finding_counts"] == {"damaged": 1}


def test_seals_lie_in_the_control_place_and_a_passphrase_is_from_the_environment(
    cli, tmp_path, spool, local_store, monkeypatch
):
    with GnuPG() as gpg:
        key = gpg.new_pair("seals", passphrase="open sesame")
        (tmp_path / "key").write_bytes(gpg.private(key, passphrase="open sesame"))
        (tmp_path / "public").write_bytes(gpg.public(key))
    (control := tmp_path / "control").mkdir()
    (report := control / long_closed(local_store)).write_bytes(line(1, 10))
    targets = {"billing": local_store.settings(control=control)}
    write_config(
        tmp_path / "mefpub.toml", {"spool": {"path": spool}, "seal": {"key": "key"}, "targets": targets}
    )
    for command in ("report", "check"):
        locked = cli(command, "billing")
        assert (locked.code, "MEFPUB_PASSPHRASE" in locked.out) == (3, True)

    monkeypatch.setenv("MEFPUB_PASSPHRASE", "open sesame")
    assert cli("report").code == cli("check", "billing").code == 0
    edit(report, b",3,", b",2,")
    assert (cli("verify", "--seals").code, cli("report", "--restore", report.name[-9:]).code) == (3, 0)
    (tmp_path / "mefpub.toml").unlink()

    assert local_store.names() == [MEF]
    alone = cli("verify", control, "--seals", "--key", "public")
    assert (alone.code, "not checked: 1 MEF" in alone.out, "not shown: whether" in alone.out) == (
        3,
        True,
        True,
    )
    assert (
        cli("verify", control, "--seals", "--key", "public", "--mefs", local_store.url, "--json").json[
            "matching"
        ]
        == 1
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("verify . --seals", "give --key"),
        ("verify . --seals --key nowhere", "cannot read the OpenPGP key"),
        ("verify . --key KEY", "go with --seals"),
        ("verify . --seals --key KEY --from 2024-01-02 --to 2024-01-01", "is after --to"),
        ("verify . --seals --key KEY --to soon", "is not a date"),
        ("report . --accept 2024-01-01", "go together"),
        ("report . --restore 2024-01-01", "check the day"),
        ("report . --restore 2024-01-01 --dry-run", "no dry run"),
    ],
)
def test_wrong_usage_says_what_to_do(cli, pair, arguments, words):
    outcome = cli(*(pair.public if word == "KEY" else word for word in arguments.split()))

    assert (outcome.code, words in outcome.err) == (2, True), outcome


def test_a_folder_without_seals_does_not_pass(tmp_path, pair):
    assert kinds(mefpub.verify_seals(mefpub.open_target(tmp_path), pair.public)) == ["unsealed"]


@pytest.mark.parametrize("claim", [{"drained": True}, {"mefs_at": "/elsewhere"}])
def test_an_edited_lease_does_not_excuse_a_removed_mef(rig, claim):
    rig.deliver((1, 10), (11, 20))
    rig.deliver(on=1)
    next(rig.folder.glob("mef_*")).unlink()
    lease = rig.folder / ".mefpub-lease"
    lease.write_text(json.dumps(json.loads(lease.read_text()) | claim))

    with mefpub.open_target(rig.folder) as target:
        [finding] = mefpub.verify_seals(target, rig.pair.public).findings

    assert (finding.kind, "only the lease" in finding.message) == ("missing", True)
