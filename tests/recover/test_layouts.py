"""`recover` takes a copy from where another target has it, and says which copies are no source."""

import pytest

from partners import DONE, FOLDER, FOLDERS
from samples import mef_name, write_mef
from servers.store import FolderStore

MIDDLE = mef_name(10, 19)


def leave_a_gap(partner):
    """Only `other` gets the middle MEF, which then leaves the spool."""
    write_mef(partner.spool, 1, 9)
    write_mef(partner.spool, 20, 29)
    partner.run("publish")
    path = write_mef(partner.spool, 10, 19)
    partner.run("publish", "--to", "other")
    content = path.read_bytes()
    path.unlink()
    return content


@pytest.mark.parametrize("store", ["local", "openssh"], indirect=True)
def test_a_copy_is_fetched_from_a_folder_and_delivered_with_every_setting(
    partner, store, tmp_path, public_key
):
    billing = FolderStore(tmp_path / "billing")
    settings = {"folders": FOLDERS, "done_file": DONE, "encrypt_to": [public_key]}
    other = store.settings(folders="%Y/%j", done_file=DONE)
    partner.configure(billing, control=partner.control.url, others={"other": other}, **settings)
    leave_a_gap(partner)
    assert f"sends {MIDDLE} from other" in partner.run("recover", "billing", code=3).out
    partner.run("recover", "billing", "--apply")
    assert billing.get(f"{FOLDER}/{MIDDLE}.gpg.done").endswith(f"{MIDDLE}.gpg\n".encode())
    assert partner.run("verify", "billing", "--deep", "--json").json["encrypted"] == {"ledger": 3}
    partner.run("audit")


def test_an_encrypted_copy_is_no_source(partner, local_store, tmp_path, public_key):
    other = FolderStore(tmp_path / "other").settings(encrypt_to=[public_key])
    partner.configure(local_store, others={"other": other})
    content = leave_a_gap(partner)
    for flags in ([], ["--apply"]):
        assert "is encrypted, and so no source" in partner.run("recover", "billing", *flags, code=3).out
    (partner.spool / MIDDLE).write_bytes(content)
    partner.run("recover", "billing", "--apply")
    assert local_store.get(MIDDLE) == content


def test_a_drop_box_is_no_source_and_can_itself_be_repaired(partner, local_store, drop_box):
    box = drop_box()
    other = box.settings(control=partner.control.url, upload="direct")
    partner.configure(local_store, others={"other": other})
    leave_a_gap(partner)
    assert (
        "other is no source, since the account may not list" in partner.run("recover", "billing", code=3).out
    )
    path = write_mef(partner.spool, 30, 39)
    partner.run("publish", "--to", "billing")
    content = path.read_bytes()
    path.unlink()
    write_mef(partner.spool, 40, 49)
    partner.run("publish")
    partner.run("recover", "other", "--apply")
    assert box.get(path.name) == content


def test_an_unlisted_ciphertext_is_not_sent_again(partner, local_store, public_key):
    partner.configure(local_store, encrypt_to=[public_key], folders=FOLDERS)
    paths = [write_mef(partner.spool, low, high) for low, high in ((1, 9), (10, 19), (20, 29))]
    partner.run("publish")
    for path in paths:
        path.unlink()
    for name in (*local_store.names("rep_"), *local_store.names("lst_")):
        lines = local_store.get(name).splitlines(keepends=True)
        local_store.put(name, lines[0] + lines[2])
    partner.lose_state()
    before = local_store.get(f"{FOLDER}/{MIDDLE}.gpg")
    assert f"--delivered {MIDDLE}" in partner.run("recover", "--apply", code=3).out
    partner.run("recover", "--delivered", MIDDLE)
    partner.run("audit")
    assert local_store.get(f"{FOLDER}/{MIDDLE}.gpg") == before
