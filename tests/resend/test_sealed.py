"""A resend of a sealed day's MEFs."""

import mefpub
from samples import mef_bytes, mef_name
from seal.rig import Rig, new_pair


def test_after_a_lost_ledger_the_seal_has_the_digest_and_stays_valid(tmp_path, spool):
    rig = Rig(tmp_path, spool, new_pair(tmp_path, "seals"))
    rig.settings["drained"] = True
    rig.deliver((1, 10), (11, 20))
    rig.deliver((21, 30), on=1)
    for path in rig.folder.glob("mef_*"):
        path.unlink()
    rig.lose_state()
    (rig.spool / mef_name(11, 20)).write_bytes(mef_bytes(3, salt="other"))
    rig.clock.advance(3600)

    with rig.target() as target:
        result = mefpub.resend_files(rig.config, target, gtcs="1-20", reason="ticket 7", apply=True)

    assert [(each.state, each.checked) for each in result.mefs] == [("sent", "digest"), ("not sent", None)]
    assert [each.kind for each in result.findings] == ["no-copy"]
    rig.deliver(on=2)
    assert rig.verify(deep=True).findings == ()
