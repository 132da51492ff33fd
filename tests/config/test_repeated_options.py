import click
import pytest

from mefpub.cli.main import main
from samples import write_mef


def options_of(command, words=()):
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from options_of(command.get_command(None, name), (*words, name))
    for option in command.params:
        if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
            yield words, option


def test_no_option_of_any_command_drops_a_value(cli):
    options = list(options_of(main))
    assert {("stream", "read"), ("publish",)} <= {words for words, _ in options}
    for words, option in options:
        outcome = cli(*words, option.opts[0], "1", f"{option.opts[-1]}=2")
        assert outcome.code == 2 and f"{option.opts[-1]} takes one value" in outcome.err, words


def test_a_second_configuration_is_refused_before_anything_is_sent(cli, tmp_path, spool):
    write_mef(spool, 1, 10)
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / f"{name}.toml").write_text(f'spool.path = "spool"\ntargets.t.url = "{name}"')
    outcome = cli("publish", "-c", "a.toml", "-vcb.toml")
    assert outcome.code == 2 and "-c/--config takes one value" in outcome.err
    assert not list(tmp_path.glob("[ab]/*"))


@pytest.mark.parametrize("more", [("-v", "-v"), ("--tz", "UTC", "--tz", "UTC"), ("--to", "b")])
def test_a_repeat_that_drops_nothing_is_taken(cli, tmp_path, spool, more):
    write_mef(spool, 1, 10)
    for name in "ab":
        (tmp_path / name).mkdir()
    assert cli("publish", "--spool", spool, "--to", "a", *more).code == 0
    assert len(list(tmp_path.glob("[ab]/mef_*"))) == 1 + ("b" in more)
