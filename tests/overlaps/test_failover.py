"""GTCs 1-1000 and then 801-1500, under each setting."""

import gzip
import hashlib
import json
import os
import re
from collections import Counter

import pytest

import mefpub
from manual import ROOT, blocks
from overlaps.rig import FIRST, SECOND, cmdc, numbers_in, once, xml
from samples import mef_name
from servers.gnupg import GnuPG

RECORD = f".mefpub-trim-{SECOND}.json"
BY_ID = {"events": {"id": "EventId"}}


def fail_over(billing, *, take=False):
    billing.write(1, 1000)
    billing.run("publish")
    if take:
        billing.take()
    return billing.write(801, 1500)


def require_all_well(billing):
    for command in (
        ["publish"],
        ["report"],
        ["status"],
        ["audit", "billing"],
        ["verify", "--deep", "billing"],
    ):
        billing.run(*command)


def test_the_repeated_events_are_dropped_on_every_backend(billing, store):
    billing.store = store
    billing.configure(done_file="{name}.ok")
    original = fail_over(billing).read_bytes()

    result = billing.publish()

    assert (result["events"], result["trimmed"], result["dropped"]) == (500, [SECOND], 200)
    sent = store.get(SECOND)
    assert gzip.decompress(sent) == xml(range(1001, 1501))
    assert store.get(f"{SECOND}.ok").startswith(hashlib.sha256(sent).hexdigest().encode())
    assert (billing.spool / SECOND).read_bytes() == original
    assert store.get(store.names("rep_")[0]).endswith(f"801,1500,500,{SECOND}\n".encode())
    assert json.loads(store.get(RECORD)) == {
        "format": 1,
        "name": SECOND,
        "original": {"events": 700, "size": len(original), "sha256": hashlib.sha256(original).hexdigest()},
        "sent": {"events": 500, "size": len(sent), "sha256": hashlib.sha256(sent).hexdigest()},
        "element": "MtxEventRecordData",
        "id": None,
        "compared": [{"name": FIRST, "sha256": hashlib.sha256(store.get(FIRST)).hexdigest(), "dropped": 200}],
        "positions": [[1, 200]],
    }
    assert not list(billing.spool.glob(".mefpub/*.trimming"))


@pytest.mark.parametrize("content", [xml, cmdc])
@pytest.mark.parametrize("drained", [False, True])
def test_a_chain_of_failovers_in_one_batch(billing, content, drained):
    billing.configure(drained=drained)
    for low, high in [(1, 1000), (801, 1500), (901, 1600), (1601, 1700), (1650, 1800)]:
        billing.write(low, high, content(range(low, high + 1)))

    plan = billing.run("publish", "--dry-run", "--json").json
    assert billing.store.names("mef_") == []
    result = billing.publish()

    assert billing.events() == once(1800)
    assert [plan[key] for key in ("events", "trimmed", "dropped")] == [1800, result["trimmed"], 851]
    require_all_well(billing)
    billing.lose_ledgers()
    require_all_well(billing)
    assert billing.events() == once(1800)
    assert billing.run("status", "--json").json["unconfirmed"] == 0


def test_a_batch_that_was_staged_early_is_staged_again(billing, openssh_store):
    billing.store = openssh_store
    billing.configure(batch_size=1)
    billing.write(1, 1000)
    billing.write(801, 1500)

    billing.publish()

    assert billing.events() == once(1500)
    assert openssh_store.names(".mefpub-stage") == []


@pytest.mark.parametrize(("content", "id"), [(xml, "EventId"), (cmdc, "2")])
def test_events_that_were_written_anew_are_known_by_their_ids(billing, content, id):
    billing.configure(top={"events": {"id": id}})
    billing.write(1, 1000, content(range(1, 1001), "active"))
    billing.write(801, 1500, content(range(801, 1501), "standby"))

    billing.publish()

    assert billing.events() == once(1500)
    require_all_well(billing)


def test_without_ids_they_are_sent_and_the_overlap_stays_open(billing):
    billing.write(1, 1000)
    second = billing.write(801, 1500, xml(range(801, 1501), "standby"))

    assert "sent whole, since none of its events is in" in billing.run("publish").err

    assert billing.store.get(SECOND) == second.read_bytes()
    assert [each["kind"] for each in billing.run("audit", "--json", code=3).json["findings"]] == ["overlap"]


def test_an_event_that_only_the_standby_has_is_kept(billing):
    billing.write(1, 1000, xml(n for n in range(1, 1001) if n != 900))
    billing.write(801, 1500)

    billing.publish()

    assert numbers_in(billing.store.get(SECOND)) == [900, *range(1001, 1501)]


def test_a_mef_with_nothing_new_is_not_sent(billing):
    billing.write(1, 1000)
    billing.write(801, 900)
    billing.write(1, 1000, time=1681538999)

    assert billing.publish()["dropped"] == 1100

    assert billing.store.names("mef_") == [FIRST]
    billing.lose_ledgers()
    require_all_well(billing)
    assert billing.store.names("mef_") == [FIRST]


def test_an_empty_rest_is_sent_if_it_has_new_gtcs(billing):
    billing.write(1, 1000)
    billing.write(801, 1500, xml(range(801, 1001)))
    billing.write(1501, 1510)

    billing.publish()

    assert gzip.decompress(billing.store.get(SECOND)) == xml([])
    require_all_well(billing)


def test_the_default_sends_it_whole_and_warns_at_once(billing):
    billing.configure(overlaps="send")
    billing.write(1, 1000)
    billing.write(801, 1500)

    assert f"{SECOND} overlaps other MEFs in the GTCs 801-1000" in billing.run("publish").err
    billing.write(1500, 1600)
    assert "in the GTCs 1500-1500" in billing.run("publish").err
    billing.write(1601, 1700)
    assert billing.run("publish").err == ""

    assert billing.events() == once(1700) + Counter([*range(801, 1001), 1500])


def test_hold_delays_no_other_file_also_in_one_batch(billing):
    billing.configure(overlaps="hold")
    for gtcs in [(1, 1000), (801, 1500), (1501, 1600)]:
        billing.write(*gtcs)

    message = billing.held()

    assert "801-1000" in message
    assert billing.store.names("mef_") == [mef_name(1501, 1600), FIRST]
    status = billing.run("status", "--json", code=3).json
    assert (status["held"], status["findings"][0]["message"]) == (1, message)
    billing.run("recover", "--resend", SECOND, "billing")
    assert billing.events() == once(1600) + Counter(range(801, 1001))


@pytest.mark.parametrize("source", ["spool", "lake"])
@pytest.mark.parametrize("is_standby", [False, True])
def test_a_drained_target_is_trimmed_by_a_copy_with_the_delivered_digest(billing, source, is_standby):
    billing.configure(drained=True, lake=True, control=billing.folder / "control")
    (billing.folder / "control").mkdir()
    fail_over(billing, take=True)
    (billing.lake.folder if source == "spool" else billing.spool).joinpath(FIRST).unlink()
    if is_standby:
        billing.lose_ledgers()

    billing.run("publish", "--to", "billing")

    assert billing.events() == once(1500)
    assert (billing.folder / "control" / RECORD).exists()
    assert billing.store.names("") == [SECOND]


def test_a_copy_with_other_content_proves_nothing(billing):
    billing.configure(drained=True, lake=True)
    fail_over(billing, take=True)
    (billing.spool / FIRST).unlink()
    billing.lake.put(FIRST, gzip.compress(xml(range(1, 1201))))

    assert "no copy with the delivered SHA-256" in billing.held()
    assert billing.events() == once(1000)


def test_a_delivered_file_that_was_changed_on_the_target_proves_nothing(billing):
    fail_over(billing)
    billing.store.put(FIRST, gzip.compress(xml(range(201, 1201))))

    billing.publish()

    assert numbers_in(billing.store.get(SECOND)) == list(range(1001, 1501))


def test_a_new_ledger_trims_by_the_file_on_the_target(billing):
    fail_over(billing)
    (billing.spool / FIRST).unlink()
    billing.lose_ledgers()

    billing.publish()

    assert billing.events() == once(1500)


def test_only_the_delivered_part_of_a_trimmed_original_counts(billing):
    billing.configure(drained=True)
    fail_over(billing, take=True)
    billing.publish()
    billing.take()
    billing.lose_ledgers()
    billing.write(1401, 1600, xml([900, *range(1401, 1601)]))

    assert billing.publish()["dropped"] == 100


def test_an_encrypted_target(billing, tmp_path):
    with GnuPG() as gpg:
        (tmp_path / "key.asc").write_bytes(gpg.public(gpg.new_pair("billing")))
        billing.configure(encrypt_to=["key.asc"], keep="0s")
        fail_over(billing)
        billing.lose_ledgers()

        billing.publish()

        assert gzip.decompress(gpg.decrypt(billing.store.get(f"{SECOND}.gpg"))[0]) == xml(range(1001, 1501))
    require_all_well(billing)
    billing.lose_ledgers()
    require_all_well(billing)


def test_keep_leaves_the_latest_mefs_and_the_original(billing):
    billing.configure(drained=True, keep="0s")
    hour = 3600

    def deliver(low, high, mtime):
        os.utime(billing.write(low, high), (mtime, mtime))
        billing.publish()
        billing.take()
        return billing.spooled()

    assert deliver(1, 1000, hour) == [FIRST]
    assert deliver(801, 1500, 9 * hour) == [SECOND]
    assert deliver(1501, 1600, 10 * hour) == [mef_name(1501, 1600), SECOND]
    assert billing.events() == once(1600)


def test_keep_leaves_what_a_held_mef_overlaps(billing):
    billing.configure(drained=True, keep="0s", overlaps="hold")
    for gtcs in [(1, 1000), (801, 1500), (1501, 1600)]:
        billing.write(*gtcs)

    billing.held()

    assert billing.spooled() == [FIRST, SECOND]


@pytest.mark.parametrize("setting", ["trim", "send"])
def test_a_lost_mef_is_sent_again_as_it_went_out(billing, setting):
    fail_over(billing)
    billing.publish()
    before = {name: billing.store.get(name) for name in (FIRST, SECOND)}
    billing.configure(overlaps=setting)

    for name in before:
        billing.store.remove(name)
        billing.run("recover", "--resend", name, "billing")

    assert {name: billing.store.get(name) for name in before} == before
    require_all_well(billing)


def test_a_record_that_was_never_carried_out_resolves_nothing(billing):
    fail_over(billing)
    billing.publish()
    record = billing.store.get(RECORD)
    billing.lake.put(RECORD, record)
    billing.configure(lake=True)

    billing.run("publish")

    billing.run("audit", "lake", code=3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (xml([*range(801, 1501)]).replace(b"e1400<", b"e1399 <"), "have the same id"),
        (xml(range(801, 1501)).replace(b"</MtxEventRecordData>\n</events>", b""), "no end tag"),
        (xml(range(801, 1501)).replace(b"MtxEventRecordData", b"Other"), "finds no events"),
        (b'<!DOCTYPE events [<!ENTITY a "b">]><events/>', "DOCTYPE"),
    ],
    ids=["id", "end tag", "rule", "entities"],
)
def test_what_cannot_be_trimmed_is_held_and_not_compared_again(billing, monkeypatch, content, cause):
    billing.configure(top=BY_ID)
    billing.write(1, 1000)
    billing.write(801, 1500, content)

    message = billing.held()

    assert cause in message
    monkeypatch.delattr("mefpub.publish.trimmer.Matcher")
    assert billing.held() == message
    assert billing.store.names("mef_") == [FIRST]


def test_a_damaged_mef_is_damaged_whether_or_not_it_overlaps(billing):
    second = fail_over(billing)
    second.write_bytes(second.read_bytes()[:-9])

    assert [each["kind"] for each in billing.publish(code=3)["findings"]] == ["damaged"]


def test_the_trim_shows_in_the_commands_and_in_python(billing):
    billing.configure(lake=True)
    fail_over(billing)

    assert "would drop 200 repeated events" in billing.run("publish", "--dry-run").out
    assert "dropped 200 repeated events" in billing.run("publish", "--metrics-file", "metrics").out

    assert "200" in next(
        line
        for line in (billing.folder / "metrics").read_text().splitlines()
        if line.startswith("mefpub_dropped")
    )
    assert "trimmed by 200 of its 700 events" in billing.run("audit", "billing").out
    for export in ("html", "csv"):
        billing.run("audit", "billing", f"--{export}", export)
        assert "trimmed by 200 of its 700 events" in (billing.folder / export).read_text()
    assert "trimmed by 200 of its 700 events" in billing.run("trace", 900).out
    with mefpub.open_target(billing.store.folder) as target:
        [trim] = mefpub.trimmed_mefs(target)
    assert (trim.name, trim.dropped) == (SECOND, 200)


def test_a_trimmed_mef_repairs_no_other_target(billing):
    billing.write(1, 1000)
    billing.write(801, 1500)
    billing.write(1501, 1600)
    billing.publish()
    for name in (FIRST, SECOND):
        (billing.spool / name).unlink()
    billing.store.remove(FIRST)
    billing.configure(lake=True)
    billing.write(0, 0)
    billing.run("publish")

    billing.run("recover", "lake", "--apply", code=3)

    assert SECOND not in billing.lake.names("mef_")


def test_a_mef_whose_meta_file_was_written_before_the_setting_gets_the_trimmed_count(billing):
    fail_over(billing)
    billing.store.put("lst_801_1500_4000000000.txt", f"801,1500,700,{SECOND}\n".encode())
    billing.run("report")

    billing.publish()

    assert billing.events() == once(1500)
    require_all_well(billing)


def test_the_statement_allows_for_the_target_that_does_not_trim(billing):
    billing.configure(lake=True)
    fail_over(billing)
    billing.publish()

    findings = billing.run("statement", "--from", "2000-01-01", "--json", code=3).json["findings"]

    assert [(each["kind"], each["target"]) for each in findings] == [("overlap", "lake")]


def test_a_resend_sends_the_trimmed_bytes(billing):
    billing.configure(drained=True)
    fail_over(billing, take=True)
    billing.publish()
    sent = billing.store.get(SECOND)
    billing.take()

    billing.run("resend", "billing", SECOND, "--reason", "lost by billing", "--apply")

    assert billing.store.get(SECOND) == sent
    require_all_well(billing)


def test_the_guide_prints_what_it_shows(billing):
    page = (ROOT / "docs/guide/failover.md").read_text()
    (billing.folder / "mefpub.toml").write_text('[spool]\npath = "spool"\n' + blocks(page, "toml")[0])
    billing.write(1, 1000)
    billing.write(801, 1500)
    steps = re.findall(r"^\$ mefpub (.*)\n((?:(?!\$ ).*\n)*)", blocks(page, "console")[0], re.MULTILINE)

    assert len(steps) == 2
    for command, shown in steps:
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), billing.run(command).out)
