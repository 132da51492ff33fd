"""What `verify` advises for a MEF in doubt, on a machine that has no ledger of the target."""

import re
import shlex

from partners import Partner
from samples import line, write_mef


def test_the_journal_gives_the_advice_that_ends_it(cli, tmp_path, spool, local_store):
    partner = Partner(cli, tmp_path, spool)
    partner.configure(local_store, drained=True)
    local_store.put("lst_1_10_1681538286.txt", line(1, 10))
    write_mef(spool, 1, 10)
    assert partner.findings("publish")[0][0] == "in-doubt"
    partner.lose_state()

    [finding] = partner.run("verify", "--json", code=3).json["findings"]

    assert "it is in doubt" in finding["message"]
    [command] = re.findall("`mefpub (recover --delivered .*?)`", finding["message"])
    partner.run(*shlex.split(command))
    partner.run("verify")
