"""Every finding's advice ends it, with each event delivered once."""

from collections import Counter

import pytest

from advice.rig import SCENES, Site


@pytest.mark.parametrize("scene", SCENES, ids=str)
def test_following_the_advice_ends_the_finding(cli, tmp_path, monkeypatch, scene):
    site = Site(cli, tmp_path, monkeypatch, scene)

    scene.play(site)

    assert site.followed
    assert site.findings(site.found_by) == []
    site.consumer.is_running = True
    for command in (["publish"], ["report"], ["audit", "billing"], ["verify", "billing"], ["status"]):
        outcome = site.run(*command)
        assert outcome.code == 0, (command, outcome)
    assert site.consumer.events == Counter(site.expected) != Counter()
    assert set(site.other_consumer.events.values()) <= {1}
