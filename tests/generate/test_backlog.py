"""What waits in the tree for `generate`."""

import time

import pytest

from mefpub import generate_mefs
from mefpub.generate.backlog import Waiting, waiting_in_tree
from stream_rig import age, paths, snapshot, through


def test_closed_files_wait_until_generate_has_consumed_them(engine):
    engine.write(through(1, 20))
    generate_mefs(engine.config, flush=True)
    age(engine.tree, 9000)
    engine.write(through(21, 35))
    age(engine.tree, 3000)
    before = snapshot(engine.folder)
    waiting = waiting_in_tree(engine.config, time.time())
    assert (waiting.gtcs, waiting.oldest_age) == (15, pytest.approx(3000, abs=600))
    assert snapshot(engine.folder) == before
    generate_mefs(engine.config, flush=True)
    assert waiting_in_tree(engine.config, time.time()) == Waiting()


def test_it_gives_what_generate_last_found(engine):
    engine.write(through(1, 20))
    (engine.tree / paths(engine.tree)[0]).write_bytes(b"")
    findings = generate_mefs(engine.config, flush=True).findings
    waiting = waiting_in_tree(engine.config, time.time())
    assert (waiting.gtcs, [finding.kind for finding in waiting.findings]) == (10, ["damaged"])
    assert waiting.findings == findings


def test_nothing_waits_where_generate_is_not_in_use(engine):
    assert waiting_in_tree(engine.config, time.time()) == Waiting()
    engine.write(through(1, 20))
    engine.set("generate", enabled=False)
    assert waiting_in_tree(engine.config, time.time()) == Waiting()
