"""Gaps repaired by one command, and files resolved by an operator."""

import gzip
import json
import random
import re
import shutil
import time
from collections import Counter

import pytest

from samples import line, mef_bytes, mef_name, write_config, write_mef
from servers.s3_front import refuse
from servers.store import FolderStore
from stream_rig import named_range


def transactions(gtcs, seed=0):
    """JSON Lines, and the ids of their events."""
    lines, ids = [], []
    for gtc in gtcs:
        own = [f"{gtc}.{n}" for n in range(random.Random(f"{seed} {gtc}").choice([0, 0, 1, 1, 2, 5]))]
        events = [f"<MtxEventRecordData><id>{each}</id></MtxEventRecordData>" for each in own]
        lines.append(json.dumps({"gtc": gtc, "time": 1537400637, "events": events}) + "\n")
        ids += own
    return "".join(lines), ids


def events_on(store):
    texts = (gzip.decompress(store.get(name)).decode() for name in store.names("mef_"))
    return Counter(each for text in texts for each in re.findall("<id>(.*?)</id>", text))


def steps(outcome, key):
    return [(step["action"], step["min_gtc"], step["max_gtc"], step["source"]) for step in outcome.json[key]]


@pytest.fixture
def configure(tmp_path, spool):
    def write(stream=False, more=(), **targets):
        settings = {"spool": {"path": spool}, "targets": targets}
        if stream:
            (tmp_path / "archive").mkdir(exist_ok=True)
            settings["stream"] = {
                "path": "tree",
                "archive": "archive",
                "gtcs_per_file": 70,
                "files_per_dir": 2,
                **dict(more),
            }
            settings["generate"] = {"max_events": 60}
        write_config(tmp_path / "mefpub.toml", settings)

    return write


def follow_transactions(cli, configure, spool, store, seed):
    chance = random.Random(seed)
    configure(stream=True, billing=store.settings(drained=chance.random() < 0.5))
    first = chance.choice([1, 5_000_000, 2**64 - 600])
    gtcs = sorted(range(first, first + 600), key=lambda gtc: (gtc - first) + chance.uniform(0, 8))
    text, ids = transactions(gtcs, seed)
    assert cli("stream", "write", input=text).code == 0
    assert cli("stream", "archive").code == cli("generate", "--flush").code == 0
    mefs = sorted(spool.glob("mef_*"), key=lambda path: int(path.name.split("_")[2]))
    for lost in chance.sample(mefs[1:-1], 3):
        lost.unlink()
    assert cli("publish").code == 0
    assert cli("audit").code == 3
    before = store.all_names()

    plan = cli("recover", "--json")
    assert (plan.code, store.all_names()) == (3, before)
    repair = cli("recover", "--apply", "--json")

    assert (repair.code, repair.json["plan"]) == (0, [])
    assert steps(repair, "done") == steps(plan, "plan") != []
    assert events_on(store) == Counter(ids)
    audit = cli("audit", "--json")
    assert (audit.code, audit.json["events"], audit.json["min_gtc"]) == (0, len(ids), first)
    assert cli("generate", "--flush").code == cli("publish").code == cli("verify", "--deep").code == 0
    assert events_on(store) == Counter(ids)


def test_every_event_arrives_once_on_each_backend(cli, configure, spool, store):
    follow_transactions(cli, configure, spool, store, seed=0)


@pytest.mark.parametrize("seed", range(1, 7))
def test_every_event_arrives_once_whatever_the_transactions(cli, configure, spool, local_store, seed):
    follow_transactions(cli, configure, spool, local_store, seed)


def lose(store, low, high):
    """As if the MEF had never arrived."""
    store.remove(mef_name(low, high))
    for name in (*store.names("rep_"), *store.names("cmr_")):
        store.put(name, store.get(name).replace(line(low, high), b""))


def test_a_mef_that_the_spool_still_has_is_sent_again(cli, configure, spool, local_store):
    configure(billing=local_store.settings())
    for low in (1, 11, 21):
        write_mef(spool, low, low + 9)
    cli("publish")
    lose(local_store, 11, 20)

    repair = cli("recover", "--apply", "--json")

    assert (repair.code, steps(repair, "done")) == (0, [("send", 11, 20, "spool")])
    assert local_store.get(mef_name(11, 20)) == (spool / mef_name(11, 20)).read_bytes()
    assert cli("audit").code == 0


def test_another_targets_copy_is_used_and_a_damaged_one_gives_way(
    cli, configure, spool, local_store, tmp_path
):
    bad, good = FolderStore(tmp_path / "bad"), FolderStore(tmp_path / "good")
    configure(billing=local_store.settings(), bad=bad.settings(), good=good.settings(), gone={"url": "gone"})
    write_mef(spool, 1, 10)
    write_mef(spool, 41, 50)
    cli("publish", "--to", "billing")
    bad.put(mef_name(11, 20), b"torn")
    for low, high in [(11, 20), (15, 22), (21, 30), (31, 45)]:
        good.put(mef_name(low, high), mef_bytes(3))

    repair = cli("recover", "billing", "--apply", "--json")

    assert repair.code == 3
    assert steps(repair, "done") == [("send", 11, 20, "good"), ("send", 21, 30, "good")]
    assert steps(repair, "plan") == [("logs", 31, 40, None)]
    audit = cli("audit", "billing", "--json").json
    assert ([(gap["min_gtc"], gap["max_gtc"]) for gap in audit["gaps"]], audit["overlaps"]) == (
        [(31, 40)],
        [],
    )


def test_gtcs_from_the_logs_are_generated_once(cli, configure, local_store):
    configure(stream=True, billing=local_store.settings())
    cli("stream", "write", input=transactions([*range(1, 100), *range(120, 200)])[0])
    cli("generate", "--flush")
    cli("publish")
    repair = cli("recover", "--apply")
    assert repair.code == 3
    assert re.search("100-119 +take them from the transaction logs", repair.out)

    cli("stream", "fill", "--log", "-", input=transactions(range(100, 120))[0])
    assert steps(cli("recover", "--json"), "plan") == [("generate", 100, 119, None)]

    assert cli("recover", "--apply").code == 0
    assert cli("generate", "--flush").code == cli("publish").code == cli("audit").code == 0
    assert events_on(local_store) == Counter(transactions(range(1, 200))[1])


def test_the_advice_for_expired_gtcs_works_as_printed(cli, configure, spool, local_store, tmp_path):
    configure(stream=True, more={"retention": "0s"}, billing=local_store.settings())
    text, ids = transactions(range(1, 141))
    (tmp_path / "FILE").write_text(text)
    cli("stream", "write", input=text)
    cli("generate", "--flush")
    sorted(spool.glob("mef_*"), key=lambda path: int(path.name.split("_")[2]))[1].unlink()
    assert cli("publish").code == cli("stream", "archive").code == cli("stream", "expire").code == 0

    advice = re.search("`mefpub (stream fill .*?)`", cli("recover", "--apply").out)[1]

    assert cli(*advice.split()).code == cli("recover", "--apply").code == 0
    assert events_on(local_store) == Counter(ids)


@pytest.fixture
def holed(cli, configure, local_store, tmp_path):
    """The tree and the target lack the GTCs 100-119, which the tree `standby` has."""
    configure(stream=True, billing=local_store.settings())
    cli("stream", "write", input=transactions(range(1, 200))[0])
    (tmp_path / "tree").rename(tmp_path / "standby")
    cli("stream", "write", input=transactions([*range(1, 100), *range(120, 200)])[0])
    cli("generate", "--flush")
    cli("publish")


def test_gtcs_that_only_the_standby_has_are_filled_and_generated(cli, configure, holed, local_store):
    configure(stream=True, more={"fill_from": ["standby"]}, billing=local_store.settings())

    assert cli("recover", "--apply").code == 0

    assert cli("stream", "check").code == cli("generate", "--flush").code == cli("publish").code == 0
    assert events_on(local_store) == Counter(transactions(range(1, 200))[1])


def test_a_damaged_event_file_leaves_its_gtcs_to_the_logs(cli, holed, tmp_path):
    cli("stream", "fill", "--log", "-", input=transactions(range(100, 120))[0])
    [path] = tmp_path.glob("tree/*/evt_*_100_119.gz")
    path.write_bytes(path.read_bytes()[:-9])

    repair = cli("recover", "--apply", "--json")

    assert (repair.code, steps(repair, "done"), steps(repair, "plan")) == (3, [], [("logs", 100, 119, None)])
    assert "save the GTCs 100-119 from a transaction log" in repair.out


def test_a_lost_tree_leaves_the_other_sources(cli, configure, spool, local_store, tmp_path):
    configure(stream=True, billing=local_store.settings())
    text, ids = transactions(range(1, 281))
    cli("stream", "write", input=text)
    assert cli("stream", "archive").code == cli("generate", "--flush").code == 0
    sorted(spool.glob("mef_*"), key=lambda path: int(path.name.split("_")[2]))[1].unlink()
    cli("publish")
    shutil.rmtree(tmp_path / "tree")

    repair = cli("recover", "--apply", "--json")

    assert (repair.json["plan"], [each["kind"] for each in repair.json["findings"]]) == ([], ["unavailable"])
    assert events_on(local_store) == Counter(ids)


def test_a_rebuild_that_fills_part_of_a_gap_says_what_it_sent(cli, configure, spool, local_store, tmp_path):
    configure(stream=True, billing=local_store.settings())
    cli("stream", "write", input=transactions(range(1, 140))[0])
    write_mef(spool, 1, 10)
    write_mef(spool, 131, 140)
    cli("publish")
    first = min(tmp_path.glob("tree/*/evt_*.gz"), key=lambda path: named_range(path.name))
    first.write_bytes(first.read_bytes()[:-9])
    _, high = named_range(first.name)

    repair = cli("recover", "--apply")

    assert repair.code == 3
    assert f"billing: {high + 1}-130: rebuilt from the event files, and sent" in repair.out
    assert re.search(f"11-{high} +take them from the transaction logs", repair.out)


def test_a_repair_that_the_target_ends_says_what_it_sent(cli, configure, spool, s3_store, s3_front):
    configure(billing=s3_store.settings())
    write_mef(spool, 1, 10)
    write_mef(spool, 31, 40)
    cli("publish")
    sent, refused = write_mef(spool, 11, 20).name, write_mef(spool, 21, 30).name
    s3_front.on("put begin", refuse(403, "AccessDenied"), name=refused, times=None)

    repair = cli("recover", "--apply")

    assert (repair.code, sent in s3_store.names(), refused in s3_store.names()) == (1, True, False)
    assert f"cannot deliver {refused}" in repair.err
    assert repair.err.endswith(f"it did send {sent}\n")


def test_only_the_step_that_worked_is_done(cli, configure, spool, local_store, tmp_path):
    bad = FolderStore(tmp_path / "bad")
    configure(stream=True, billing=local_store.settings(), bad=bad.settings())
    cli("stream", "write", input=transactions(range(1, 41))[0])
    write_mef(spool, 1, 10)
    write_mef(spool, 31, 40)
    cli("publish", "--to", "billing")
    bad.put(mef_name(11, 20), b"torn")
    bad.put(mef_name(21, 30), b"torn")

    assert steps(cli("recover", "billing", "--apply", "--json"), "done") == [("rebuild", 11, 30, None)]


@pytest.mark.parametrize("mishap", ["none", "taken", "ledger lost"])
def test_a_report_that_cannot_be_read_is_no_reason_to_send(cli, configure, spool, local_store, mishap):
    configure(stream=True, billing=local_store.settings(drained=mishap == "taken"))
    cli("stream", "write", input=transactions(range(1, 31))[0])
    for low in (1, 11, 21):
        write_mef(spool, low, low + 9)
    cli("publish")
    [report] = local_store.names("rep_")
    local_store.put(report, b"garbage\n" * 20_000)
    local_store.put("cmr_1681430400_14Apr2023", line(1, 10) + line(21, 30))
    (spool / mef_name(11, 20)).unlink()
    if mishap == "taken":
        local_store.remove(mef_name(11, 20))
    if mishap == "ledger lost":
        shutil.rmtree(spool / ".mefpub")
    names = local_store.names("mef_")

    repair = cli("recover", "--apply", "--json")

    assert (repair.code, steps(repair, "plan")) == (3, [("report", 11, 20, None)])
    assert local_store.names("mef_") == names


def test_a_mef_that_the_spool_lacks_cannot_be_resent(cli, configure, spool, local_store):
    configure(billing=local_store.settings())
    path = write_mef(spool, 1, 10)
    cli("publish")
    local_store.remove(path.name)
    path.unlink()

    refused = cli("recover", "--resend", path.name)

    assert (refused.code, "is not in the spool" in refused.err) == (2, True)
    write_mef(spool, 1, 10)
    assert cli("recover", "--resend", path.name).code == 0
    assert local_store.names("mef_") == [path.name]


def test_what_is_on_the_target_is_listed_and_not_rebuilt(cli, configure, spool, local_store):
    configure(stream=True, billing=local_store.settings())
    cli("stream", "write", input=transactions(range(1, 41))[0])
    write_mef(spool, 1, 10)
    write_mef(spool, 31, 40)
    cli("publish")
    local_store.put(f"lst_11_20_{int(time.time())}.txt", line(11, 20))
    local_store.put(mef_name(11, 20), mef_bytes(3))
    local_store.put(mef_name(21, 30), mef_bytes(7))
    names = local_store.names("mef_")

    assert steps(cli("recover", "--json"), "plan") == [("report", 11, 20, None), ("send", 21, 30, "billing")]
    assert cli("recover", "--apply").code == 0

    assert local_store.names("mef_") == names
    assert cli("audit", "--json").json["events"] == 16


def test_a_waiting_mef_that_reaches_past_the_gap_is_left_to_publish(cli, configure, spool, local_store):
    configure(stream=True, billing=local_store.settings())
    cli("stream", "write", input=transactions(range(1, 41))[0])
    write_mef(spool, 1, 10)
    write_mef(spool, 31, 40)
    cli("publish")
    write_mef(spool, 21, 35)

    repair = cli("recover", "--apply", "--json")

    assert steps(repair, "done") == [("rebuild", 11, 20, None)]
    assert steps(repair, "plan") == [("publish", 21, 30, None)]


@pytest.fixture
def doubtful(cli, configure, spool, local_store):
    """A MEF that a publisher with a lost ledger may have delivered."""
    configure(stream=True, billing=local_store.settings(drained=True))
    cli("stream", "write", input=transactions(range(1, 31))[0])
    for low in (1, 11, 21):
        write_mef(spool, low, low + 9)
    cli("publish")
    lose(local_store, 11, 20)
    shutil.rmtree(spool / ".mefpub")
    assert "in-doubt" in cli("publish").out
    return mef_name(11, 20)


def test_a_gap_that_a_doubtful_file_may_fill_waits_for_the_operator(cli, doubtful, local_store):
    repair = cli("recover", "--apply", "--json")

    assert (repair.code, steps(repair, "plan")) == (3, [("decide", 11, 20, None)])
    assert len(local_store.names("mef_")) == 2


@pytest.mark.parametrize(("word", "sent"), [("--resend", True), ("--delivered", False)])
def test_the_operator_resolves_a_doubt_once(cli, doubtful, local_store, word, sent):
    assert cli("recover", word, doubtful, "--dry-run").code == 0
    assert cli("publish").code == 3

    assert cli("recover", word, doubtful).code == 0

    assert (doubtful in local_store.names()) == sent
    assert cli("publish").code == cli("audit").code == 0
    again = cli("recover", "--resend", doubtful)
    assert (again.code, "neither held nor in doubt" in again.err) == (2, True)


@pytest.mark.parametrize(("word", "overlaps"), [("--resend", 1), ("--delivered", 0)])
def test_the_operator_resolves_a_held_duplicate(cli, configure, spool, local_store, tmp_path, word, overlaps):
    other = FolderStore(tmp_path / "other")
    configure(billing=local_store.settings(), other=other.settings())
    write_mef(spool, 1, 10)
    double = write_mef(spool, 1, 10, time=1681538287).name
    assert cli("publish").code == 3
    assert "name the target" in cli("recover", word, double).err

    assert cli("recover", "billing", word, double).code == 0

    assert cli("publish", "--to", "billing").code == 0
    assert cli("publish", "--to", "other").code == 3
    assert len(cli("audit", "billing", "--json").json["overlaps"]) == overlaps


def test_the_demo_finds_and_repairs_its_gap(cli, tmp_path):
    outcome = cli("demo", "play", "--json")

    assert outcome.code == 0
    assert (len(outcome.json["before"]["gaps"]), outcome.json["after"]["gaps"]) == (1, [])
    assert cli("verify", "--deep", "-c", "play/mefpub.toml").code == 0
    assert cli("demo", "play").code == 2
    assert "run the command again" in cli("demo", "play/mefpub.toml/below").err
    assert cli("demo").code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["play"]


def test_a_publisher_without_a_configuration_is_resolved_by_its_spool(cli, spool, local_store):
    write_mef(spool, 1, 10)
    double = write_mef(spool, 1, 10, time=1681538287).name
    publish = ("publish", "--spool", spool, "--to", local_store.url)
    assert cli(*publish).code == 3

    assert cli("recover", local_store.url, "--spool", spool, "--delivered", double).code == 0

    assert cli(*publish).code == 0


@pytest.mark.parametrize("low", [1, 21], ids=["first", "last"])
def test_a_damaged_mef_at_either_end_is_replaced_from_another_target(cli, spool, tmp_path, low):
    ours, other = FolderStore(tmp_path / "ours"), FolderStore(tmp_path / "other")
    targets = {"ours": ours.settings(), "other": other.settings()}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": targets})
    mefs = {each: write_mef(spool, each, each + 9) for each in (1, 11, 21)}
    assert cli("publish", "--to", "other").code == 0
    mefs[low].write_bytes(b"damaged")
    assert "`mefpub recover --apply ours`" in cli("publish", "--to", "ours").out
    assert cli("recover", "ours").code == 3

    assert cli("recover", "--apply", "ours").code == 0

    assert ours.get(mefs[low].name) == other.get(mefs[low].name)
