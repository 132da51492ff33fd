"""What a change of the OpenPGP settings does to a target that has history."""

import pytest

from samples import mef_name, write_mef
from servers.gnupg import GnuPG


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with GnuPG() as gpg:
        (folder / "public.asc").write_bytes(gpg.public(gpg.new_pair("billing")))
        (folder / "private.asc").write_bytes(gpg.private(gpg.new_key("mefpub")))
    return {"encrypt_to": [folder / "public.asc"], "sign_with": folder / "private.asc"}


@pytest.mark.parametrize("still_signs", [False, True])
def test_an_encrypted_target_takes_no_readable_mef_until_it_is_adopted(
    cli, spool, set_target, local_store, keys, still_signs
):
    set_target(local_store, **keys)
    write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    set_target(local_store, **({"sign_with": keys["sign_with"]} if still_signs else {}))
    write_mef(spool, 10, 19)
    for _ in range(2):
        outcome = cli("publish")
        assert outcome.code == 2 and "`mefpub report --adopt billing`" in outcome.err
        assert cli("report").code == 0
    assert local_store.names("mef_") == [f"{mef_name(1, 9)}.gpg"]
    assert cli("report", "--adopt", "billing").code == 0
    assert cli("publish").code == 0
    assert local_store.names("mef_") == [mef_name(10, 19) + ".gpg" * still_signs, f"{mef_name(1, 9)}.gpg"]
