"""The same load told again changes nothing, and a second load shows."""

import pytest
from hypothesis import given, strategies as st

from mefpub.formats.receipts import Answer, DayReceipts, Receipt, decode_answers, encode_answers
from receipts.billing import A, B, C, D
from samples import mef_name

ONCE, TWICE = (1, None), (2, None)


@pytest.fixture
def billing(billing):
    billing.publish(1, 11, 21, 31)
    return billing


def test_cumulative_exports_in_any_order_load_each_once(billing):
    for names in ([A, B], [A, B, C, D], [A], [C, B, A], [A, B]):
        assert billing.loaded(*names)["found"] == []
    assert billing.stored() == dict.fromkeys((A, B, C, D), ONCE)


def test_two_rows_are_two_loads_until_an_operator_accepts_them(billing):
    billing.loaded(A, B)
    assert billing.loaded(A, B, C, B)["found"] == [("loaded-twice", B)]
    assert billing.stored()[B] == TWICE

    assert billing.run("--accept", B, "--reason", "credited")["found"] == []
    assert billing.run("--accept", B, "--reason", "credited")["new"] == 0
    assert billing.loaded(A, B, C, B, D)["found"] == []
    assert billing.stored()[B] == ONCE
    assert billing.loaded(A, B, C, B, D, B)["found"] == [("loaded-twice", B)]


@pytest.mark.parametrize("later", [[B], [D, B]])
@pytest.mark.parametrize(("repeats", "loads"), [("same", ONCE), ("new", TWICE)])
def test_a_repeat_that_could_be_either_is_refused_until_told(billing, later, repeats, loads):
    billing.loaded(A, B, C, name="monday.csv")

    [finding] = billing.loaded(*later)["findings"]
    assert f"it lists {B} as loaded, as monday.csv did" in finding["message"]
    assert billing.stored() == dict.fromkeys((A, B, C), ONCE)

    billing.loaded(*later, options=["--repeats", repeats])
    billing.lose_ledger()
    assert billing.loaded(*reversed(later), name="copy.csv", options=["--repeats", repeats])["new"] == 0
    assert billing.stored()[B] == loads


def test_a_file_that_grows_tells_of_no_second_load(billing):
    billing.configure(receipts_csv={"repeats": "new"})

    for names in ([A], [A, B], [A, B, C]):
        assert billing.loaded(*names, name="today.csv")["found"] == []
    assert billing.loaded(D, A, name="tomorrow.csv")["found"] == [("loaded-twice", A)]
    assert billing.loaded(A, B, C, name="renamed.csv")["new"] == 0


def test_ids_tell_loads_apart(billing):
    billing.take(f"file,Load ID\n{A},007\n{B},008\n{C},009\n")

    assert billing.take(f"file,load_id\n{B},8\n{D},10\n")["found"] == []
    assert billing.take(f"file,load_id\n{B},11\n")["found"] == [("loaded-twice", B)]


def test_an_ack_and_a_row_are_one_load(billing):
    billing.take("", name=f"{A}.ack")
    billing.take(f"file,events\n{A},3\n{B},3\n")
    billing.take("", name=f"{B}.ack")

    assert billing.stored() == {A: (1, 3), B: (1, 3)}


def test_a_load_ends_a_rejection_whichever_is_taken_first(billing):
    assert billing.take(f"file,status\n{A},rejected\n{B},loaded\n")["found"] == [("rejected", A)]

    assert billing.take(f"file,status\n{A},loaded\n{B},rejected\n")["found"] == []
    assert billing.stored() == {A: ONCE, B: ONCE}


def test_a_corrected_count_stands_when_the_old_file_comes_again(billing):
    wrong = f"file,events\n{A},3\n{B},2\n"
    assert billing.take(wrong)["found"] == [("count-differs", B)]

    assert billing.take(f"file,events\n{B},3\n")["found"] == []
    assert billing.take(wrong)["found"] == []
    assert billing.stored()[B] == (1, 3)


def test_a_receipt_for_a_mef_that_never_went_out_is_kept_and_named(billing):
    stranger = mef_name(41, 50)

    assert billing.loaded(A, stranger)["found"] == [("unknown-file", stranger)]
    assert stranger in billing.stored()
    assert billing.cli("receipts", "--accept", mef_name(51, 60), "--reason", "typo").code == 2


ANSWERS = st.lists(
    st.tuples(
        st.sampled_from([A, B]),
        st.sampled_from(["loaded", "rejected", "accepted"]),
        st.integers(1, 2),
        st.sampled_from([None, 3, 4]),
        st.sampled_from(["", "7"]),
    ),
    max_size=6,
)


@given(ANSWERS, st.randoms(use_true_random=True))
def test_the_bulk_reader_agrees_with_each_receipt_in_any_order_of_files(told, random):
    answers = [(name, Answer(*rest, time=float(at))) for at, (name, *rest) in enumerate(told)]
    files = [encode_answers({name: [answer]}) for name, answer in answers * 2]
    random.shuffle(files)
    receipts = [Receipt.of(name, [a for n, a in answers if n == name]) for name in dict(answers)]

    day = DayReceipts.of(group for data in files for group in decode_answers(data))

    assert day.loaded == {each.name: each.events for each in receipts if each.loads}
    assert day.rejected == {each.name for each in receipts if not each.loads}
    assert day.repeated == {each.name: each.loads for each in receipts if each.loads > 1}
