"""A CSV file gives the same receipts however it was saved, or is refused with its cause."""

import pytest

from receipts.billing import A, B, C

CLEAN = f"file,events,status\n{A},1200,loaded\n{B},3,loaded\n{C},,rejected\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace("1200", "1.200"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "pipes and padding": CLEAN.replace(",", " | "),
    "a byte order mark": CLEAN.encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.upper(),
    "a title in Windows-1252": f"File\nEingänge, März\n\nsep=,\n{CLEAN}".encode("cp1252"),
    "empty rows and a total": CLEAN.replace("\n", ",,\n,,,,\n\n") + "Total,1203,\n",
    "paths and .gpg": CLEAN.replace(A, f"/in/2026/{A}.gpg").replace(B, f"D:\\in\\{B}"),
    "no extensions": CLEAN.replace(A, A.removesuffix(".gz")).replace(B, B.removesuffix(".xml.gz")),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "thousands by a space": CLEAN.replace("1200", "1\u202f200"),
    "decimals": CLEAN.replace("1200", "1200.000").replace(",3,", ",3.000,"),
    "cells kept as text": CLEAN.replace("1200", '="1200"').replace(",3,", ",'3,"),
    "another order": f'Status,Note,File,Events\nrejected,"a\nb",{C},0\nloaded,,{B},3\nLoaded,,{A},1200',
    "a header on each page": CLEAN.replace(B, f"file,events,status\n{B}"),
}
REFUSED = {
    "": "no heading 'file'",
    f"{A},3,loaded\n": "no heading 'file'",
    f"{A},3\nfile,events\n{B},3\n": "line 1: a MEF's row is above the header",
    f"file,File\n{A},{B}\n": "two columns have the heading 'file'",
    f"file,events\n{A},1,200\n": "line 2: it has 3 cells and the header 2",
    f"file,events\n{A},2.000\n": "line 2: the count '2.000' may be 2 or 2000",
    f"file,events\n{A},3\n{B},1.2E+03\n": "line 3: the count '1.2E+03' may have been rounded",
    f"file,events\n{A},3.5\n": "is not a whole number",
    f"file,events\n{A},-3\n": "is not a whole number",
    f"file,status\n{A},pending\n": "the status 'pending' is unknown",
    f"file,status\n{A},\n": "the status '' is unknown",
    f"file,result\n{A},ok\n{B},FAILED\n": "line 3: it says 'FAILED', in no column named status",
    f"file,events\n{A};3\n": "is not a MEF's name",
    f"file,events\n3,{A}\n": "not in the column of the names",
    f'file,note\n{A},"5 inch\n{B},\n': "a quote that is not closed",
    f"file\n{A}\nmef_1681538286_11_2": "is not a MEF's name",
    f"file\n{A}\nmef_1681538286_1_1": "may be cut off",
    "PK\3\4": "save it as CSV",
}


def test_it_reads_the_same_however_it_was_saved(billing):
    billing.publish(1, events=1200)
    billing.publish(11, 21)
    assert billing.take(CLEAN)["found"] == [("rejected", C)]
    assert billing.stored() == {A: (1, 1200), B: (1, 3), C: (0, None)}

    for how, text in SAVED.items():
        # Under "new", only the very same rows are no second load.
        result = billing.take(text, "--repeats", "new", name=f"{how}.csv")
        assert (result["new"], result["repeated"], result["found"]) == (0, 3, [("rejected", C)]), how
    assert len(billing.stored_files()) == 1


def test_an_ambiguous_file_is_refused_with_its_cause(billing):
    billing.publish(1, 11)

    for text, cause in REFUSED.items():
        [finding] = billing.take(text)["findings"]
        assert finding["kind"] == "unreadable-receipt" and cause in finding["message"], text
    assert billing.stored() == {}


def test_the_other_counts_say_what_a_point_means(billing):
    billing.publish(1, events=2000)
    billing.publish(11)

    assert billing.take(f"file;events\n{A};2.000\n{B};3\n")["found"] == []
    assert billing.stored() == {A: (1, 2000), B: (1, 3)}


def test_headings_and_words_are_settings(billing):
    words = {"loaded": ["OK", "geladen"], "rejected": ["Fehler"], "ignored": ["in Arbeit"]}
    billing.configure(receipts_csv={"file": "Datei-Name", "events": "Sätze", "status": "Ergebnis", **words})
    billing.publish(1, 11, 21)
    text = f"DATEI NAME;SÄTZE;Ergebnis\n{A};3;ok\n{B};;FEHLER\n{C};;In Arbeit\n"

    assert billing.take(text.encode("cp1252"))["skipped"] == 1
    assert billing.stored() == {A: (1, 3), B: (0, None)}
    assert "no heading 'Sätze'" in billing.take(f"Datei-Name;Ergebnis\n{C};ok\n")["findings"][0]["message"]


def test_one_bad_file_stops_no_other(billing):
    billing.publish(1, 11)
    with (billing.folder / "huge.csv").open("wb") as file:
        file.truncate(65 * 2**20)
    (billing.folder / f"{B}.gpg.ACK").touch()

    result = billing.take(f"file\n{A}\n", "missing.csv", "huge.csv", f"{B}.gpg.ACK", ".")

    assert [file for _, file in result["found"]] == [".", "huge.csv", "missing.csv"]
    assert billing.stored() == {A: (1, None), B: (1, None)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"receipts_csv": {"loaded": ["ok"], "rejected": ["OK"]}}, "a word is in more than one"),
        ({"receipts_since": "1/2/26"}, "receipts_since: is not a date"),
        ({"receipts": "acks", "receipts_options": {"colour": 1}}, "receipts_options.colour: unknown setting"),
        ({}, "give the files to take in"),
    ],
)
def test_wrong_settings_are_a_usage_error(billing, settings, message):
    billing.configure(**settings)

    outcome = billing.cli("receipts")

    assert outcome.code == 2 and message in outcome.err
