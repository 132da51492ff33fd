"""The findings about a consumer's receipts."""

from advice.rig import DRAINED, KEPT, scene

TAKE = ("receipts", "--target", "billing")


def _answer(site, *rows, name="loads.csv"):
    """The consumer puts a CSV file in its folder, about the one MEF."""
    (site.folder / "acks").mkdir(exist_ok=True)
    lines = ["file,events,status", *(row.format(site.name(1, 10)) for row in rows), ""]
    (site.folder / "acks" / name).write_text("\n".join(lines))
    return site.folder / "acks" / name


def _answered(site, *rows, **settings):
    site.publish((1, 10))
    _answer(site, *rows)
    site.configure(receipts="acks", **settings)
    return site.advice(*TAKE)


@scene("no-receipt", KEPT)
def its_receipt_comes_by_hand(site):
    advice = _answered(site, receipt_within=1e-6)
    _answer(site, "{},10,loaded").rename(site.folder / "FILE")
    advice.run("receipts FILE")


@scene("no-receipt", KEPT)
def it_will_get_no_receipt(site):
    _answered(site, receipt_within=1e-6).run("--accept")


@scene("rejected", DRAINED)
def it_is_loaded_after_a_resend(site):
    advice = _answered(site, "{},,rejected")
    site.consumer.events.clear()
    advice.run("resend")
    _answer(site, "{},10,loaded", name="later.csv")


@scene("loaded-twice", KEPT)
def the_second_load_is_undone(site):
    _answered(site, "{},10,loaded", "{},10,loaded").run("--accept")


@scene("count-differs", KEPT)
def the_consumer_corrects_its_load(site):
    advice = _answered(site, "{},9,loaded")
    _answer(site, "{},10,loaded", name="later.csv").rename(site.folder / "FILE")
    advice.run("receipts FILE")


@scene("unknown-file", KEPT)
def a_test_file_was_loaded(site):
    _answered(site, "{},10,loaded", "mef_5_900_901.xml.gz,2,loaded").run("--accept")


@scene("unreadable-receipt", KEPT)
def its_word_becomes_a_setting(site):
    advice = _answered(site, "{},10,done")
    advice.says("add it to receipts_csv.loaded")
    site.configure(receipts_csv={"loaded": ["done"]})
    advice.run("receipts")


@scene("unreadable-file", KEPT)
def stored_receipts_are_damaged(site):
    site.publish((1, 10))
    assert site.run(*TAKE, _answer(site, "{},10,loaded")).code == 0
    [file] = (site.billing.folder / ".mefpub-receipts").iterdir()
    damaged = file.with_name(f"{file.name[:11]}0.json")
    damaged.write_bytes(file.read_bytes()[:40])
    file.unlink()
    advice = site.advice(*TAKE)
    advice.says("move it away")
    damaged.unlink()
    advice.run("receipts")
