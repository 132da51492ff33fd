import pytest

import mefpub
from mefpub import ConfigError, make_config


def test_each_engine_gets_ordinary_settings_with_the_top_level_ones_as_defaults(tmp_path):
    config = make_config(
        {
            "state": "state",
            "spool": {"path": "spool/{engine}", "keep": "1h"},
            "stream": {"archive": "s3://events/{engine}"},
            "engines": {
                "east": {"start_gtc": {"t": 7}},
                "west": {"spool": {"keep": "2h"}, "events": {"element": "E"}, "state": "old"},
            },
            "targets": {
                "t": {
                    "url": "out/{engine}",
                    "control": "control/{engine}",
                    "receipts": "acks/{engine}",
                    "accepted": [{"engine": "west", "min_gtc": 1, "max_gtc": 5}],
                },
                "u": {"url": "copy", "engines": ["west"]},
            },
        },
        folder=tmp_path,
    )

    east, west = config.each_engine()

    assert (east.engine, east.state, west.state) == ("east", tmp_path / "state/east", tmp_path / "old")
    assert (east.spool.path, east.spool.keep, west.spool.keep) == (tmp_path / "spool/east", 3600, 7200)
    assert (east.events.element, west.events.element) == ("MtxEventRecordData", "E")
    assert west.stream.archive == "s3://events/west"
    assert (list(east.targets), list(west.targets)) == (["t"], ["t", "u"])
    ours, theirs = east.targets["t"], west.targets["t"]
    assert (ours.url, ours.control, ours.receipts) == ("out/east", "control/east", "acks/east")
    assert (ours.start_gtc, len(ours.accepted), theirs.start_gtc, len(theirs.accepted)) == (7, 0, None, 1)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("engine", "east", "engine: remove it"),
        ("engines", {}, "engines: is empty"),
        ("engines.no/name", {"spool": {"path": "a"}}, "must be a name"),
        ("engines.East", {"spool": {"path": "a"}}, "differ only in case"),
        ("engines.west", {}, "has no spool or stream"),
        ("targets.billing.engines", ["east"], "engines.west: no target takes its MEFs"),
        ("engines.west.spol", {}, "did you mean 'spool'"),
        (
            "engines.west.spool.path",
            "spool/./east/",
            "spool of the engine east and the spool of the engine west",
        ),
        ("engines.west.spool.path", "link", "spool of the engine east and the spool of the engine west"),
        ("engines.west.state", "state/east", "state directory of the engine east and the state directory"),
        ("engines.west.start_gtc", {"copy": 5}, "is none of its targets"),
        ("stream", {"path": "tree"}, "tree of the engine east and the tree"),
        ("targets.billing.url", "sftp://u:hunter2@h/in", "targets.billing.url: several engines use this"),
        ("targets.billing.url", "sftp://u:hunter2{engine}@h/in", "sftp://u@h/in is both the target billing"),
        ("targets.billing.control", "control", "targets.billing.control: several engines"),
        ("targets.billing.start_gtc", 5, "under [engines.NAME]"),
        ("targets.billing.accepted", [{"min_gtc": 1, "max_gtc": 2}], 'add engine = "NAME"'),
        ("targets.copy.accepted", [{"engine": "west", "min_gtc": 1, "max_gtc": 2}], "none of this target's"),
        ("targets.copy.engines", ["eats"], "did you mean 'east'"),
        ("targets.copy.engines", [], "is empty"),
        ("targets.copy.url", "billing/west", "target copy of the engine east and the target billing"),
    ],
)
def test_settings_that_would_mix_two_engines_are_refused(site, cli, key, value, words):
    (site.folder / "link").symlink_to(site.spool("east"))
    *tables, last = key.split(".")
    table = site.settings
    for name in tables:
        table = table[name]
    table[last] = value

    with pytest.raises(ConfigError) as refusal:
        make_config(site.settings, folder=site.folder)

    assert words in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "call",
    [
        mefpub.configured_targets,
        lambda config: mefpub.configured_targets(config, ["billing"]),
        mefpub.generate_mefs,
        mefpub.recut_mefs,
        mefpub.check_stream,
        mefpub.list_stream,
        mefpub.archive_stream,
        mefpub.expire_stream,
        mefpub.fill_stream,
        lambda config: list(mefpub.read_stream(config)),
        lambda config: mefpub.write_stream(config, None),
        lambda config: mefpub.trace_gtc(config, 1),
        lambda config: mefpub.recover_target(config, mefpub.open_target(config.folder)),
        lambda config: mefpub.settle_files(config, mefpub.open_target(config.folder), release=True),
        lambda config: mefpub.publish_spool(config, [mefpub.open_target(config.folder)]),
    ],
)
def test_a_function_for_one_engine_says_how_to_choose_it(site, call):
    with pytest.raises(ConfigError, match=r"east, west; .*config\.for_engine"):
        call(mefpub.load_config(site.write()))


def test_publish_spool_covers_the_site_and_its_engines_fail_apart(site):
    site.drop("east")
    site.spool("west").rmdir()

    result = mefpub.publish_spool(mefpub.load_config(site.write()))

    assert [each.published for each in result.engines["east"].targets] == [1, 1]
    assert str(site.spool("west")) in str(result.engines["west"].targets[0].error)
    assert (len(result.targets), result.finished) == (3, False)


def test_a_file_without_engines_cannot_fill_in_a_name():
    with pytest.raises(ConfigError, match=r"url: only \[engines\.NAME\] fills in"):
        make_config({"engine": "east", "targets": {"lake": {"url": "s3://cdr/{engine}"}}})
