"""A few cycles of the soak. Only the long run judges memory."""

import pytest

from soak.__main__ import Use, verdict
from soak.cycles import Soak


def test_each_mef_arrives_once_over_days_and_reloads(tmp_path):
    with Soak(tmp_path, cycles_a_day=12) as soak:
        for _ in range(15):
            soak.cycle()
        assert 'mefpub_delivered_files{engine="steady",target="billing"} 15.0' in soak.fetch("/metrics")
        soak.finish()
    assert (soak.events["published"], soak.events["reloaded"]) == (20, 5)
    assert list((tmp_path / "billing/steady").glob("cmr_*"))


@pytest.mark.parametrize(("leak", "code"), [(0, 0), (0.02, 1)])
def test_the_verdict_tells_a_leak_from_a_start(leak, code):
    assert verdict([Use(min(40 + n, 60) + n * leak, 20, 12) for n in range(200)]) == code
