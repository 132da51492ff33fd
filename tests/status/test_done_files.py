"""A MEF without its done file is not finished."""

from mefpub.backend import PermanentError
from partners import DONE
from samples import write_mef
from stream_rig import commands, run_advised


def test_it_waits_even_when_the_spool_no_longer_has_it(cli, partner, local_store, monkeypatch, read_metrics):
    partner.configure(local_store, done_file=DONE, retries=0)
    path, metrics = write_mef(partner.spool, 1, 9), partner.folder / "metrics"
    with monkeypatch.context() as patch:
        patch.setattr(
            "mefpub.publish.done_files.commit_files", lambda _, each: [PermanentError("no")] * len(each)
        )
        partner.run("publish", "--metrics-file", metrics, code=1)
    values = read_metrics(metrics)
    assert values["awaiting_done_files:billing"] == 1 and values["oldest_done_age_seconds:billing"] > 0
    path.unlink()
    result = partner.run("status", "--json", code=1).json
    assert (result["awaiting_done"], result["delivered"]) == (1, False) and result["oldest_done_age"] > 0
    text = partner.run("status", code=1).out
    assert text.startswith("Not everything is delivered to billing.") and "1 MEF without a done file" in text
    assert run_advised(cli, commands(text)[-1]).code == 0
    assert partner.run("status", "--json").json["oldest_done_age"] is None
    assert local_store.names("mef_") == [path.name, f"{path.name}.done"]
