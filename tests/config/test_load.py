import pytest

from mefpub.config.load import load_config, make_config
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.ranges import GtcRange

TEXT = """\
# Zürich's engine
timezone = "Europe/Zurich"
[spool]
path = "données"
keep = "1d 12h"
[generate]
max_size = "1.5MB"
[targets.billing]
url = "/srv/incoming"
start_gtc = 10
accepted = [{ min_gtc = 20, max_gtc = "18446744073709551616", reason = "restart" }]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "mefpub.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "mefpub.toml")

    return load


def test_values_are_parsed_and_paths_start_at_the_file(load, tmp_path):
    config = load(TEXT)
    assert (config.timezone.key, config.spool.keep) == ("Europe/Zurich", 36 * 3600)
    assert config.generate.max_size == 1_500_000
    assert config.state_folder == tmp_path / "données" / ".mefpub"
    assert list(config.targets["billing"].excused) == [GtcRange(0, 9), GtcRange(20, 2**64)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \t\n\n  "])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_saved_file_gives_the_same_settings(load, end, encoding):
    assert load(TEXT.replace("\n", end), encoding) == load(TEXT)


def test_the_argument_wins_over_the_variable_and_that_over_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config() == Config()
    for name in ("mefpub", "variable", "argument"):
        (tmp_path / f"{name}.toml").write_text(f'state = "{name}"')
    assert load_config().state.name == "mefpub"
    monkeypatch.setenv("MEFPUB_CONFIG", "variable.toml")
    assert load_config().state.name == "variable"
    assert load_config("argument.toml").state.name == "argument"


@pytest.mark.parametrize("name", ["absent.toml", "."])
def test_a_named_file_must_be_readable(tmp_path, name):
    with pytest.raises(ConfigError, match="cannot read the configuration"):
        load_config(tmp_path / name)


def test_variables_fill_text_numbers_and_switches(load, monkeypatch):
    for name, value in {"N": "5", "ON": "true", "SECRET": "s3cret${N}"}.items():
        monkeypatch.setenv(name, value)
    config = load(
        '[targets.a]\nurl = "sftp://u:${SECRET}@h/$${N}"\nretries = "${N}"\ndrained = "${ON}"\n'
        'options = { password = "${SECRET}" }'
    )
    target = config.targets["a"]
    assert (target.url, target.retries, target.drained) == ("sftp://u:s3cret${N}@h/${N}", 5, True)
    assert "s3cret" not in repr(config)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("password = \u201cs3cret\u201d", "typographic quotes"),
        ('password =\u00a0"s3cret"', "no-break"),
        ("password = s3cret", "put text in quotes"),
        ('password = "s3cret', "not valid TOML"),
        ('password = "C:\\s3cret"', "backslash twice"),
        ("; s3cret", "comment begins with #"),
        ("password: s3cret", "key = value"),
        ("drained = True", "true or false"),
        ('url = "s3cret"', "overwrite"),
    ],
)
@pytest.mark.parametrize("end", ["", "\r\n"])
def test_a_toml_error_names_the_line_and_never_quotes_it(load, text, said, end):
    with pytest.raises(ConfigError, match=rf"mefpub\.toml: line 3\b.*{said}") as raised:
        load(f'[targets.a]\r\nurl = "x"\r\n{text}{end}')
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('timezon = "UTC"', "timezon: unknown setting; did you mean 'timezone'?"),
        ("zzz = 1", "zzz: unknown setting; known are: engine, engines"),
        ('folder = "/"', "folder: unknown setting"),
        ('timezone = "Mars"', "timezone: is not a time zone"),
        ('spool = "/var"', "spool: must be a table"),
        ("targets = 1", "targets: must be a table"),
        ('state = ""', "state: must be a path"),
        ("state = 1", "state: must be a path"),
        ('state = "${MEFPUB_UNSET}"', "state: the environment variable MEFPUB_UNSET is not set"),
        ('state = "${HOME:-x}"', "state: write ${NAME}"),
        ('spool.delay = "soon"', "spool.delay: is not a duration"),
        ("spool.delay = -1", "is not a duration"),
        ("spool.delay = nan", "is not a duration"),
        ("spool.delay = true", "is not a duration"),
        ('generate.max_size = "1,5MB"', "generate.max_size: is not a size"),
        ("generate.max_size = 0", "must be above zero"),
        ("events.format = 1", "events.format: must be a string"),
        ('stream.fill_from = "x"', "stream.fill_from: must be a list; put square brackets"),
        ('targets.a = { url = "x", control = "" }', "targets.a: control is empty"),
        ("stream.fill_from = [1]", "stream.fill_from[0]: must be a string"),
        ("[targets.a]", "targets.a.url: this setting is required"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(load, text, said):
    with pytest.raises(ConfigError, match=r"mefpub\.toml: ") as raised:
        load(text)
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("drained", "no", "must be true or false"),
        ("drained", 1, "must be true or false"),
        ("retries", -1, "whole number"),
        ("retries", 1.5, "whole number"),
        ("retries", True, "whole number"),
        ("batch_size", 0, "above zero"),
        ("timeout", "0s", "above zero"),
        ("duplicates", "skip", "one of 'hold', 'send'"),
        ("start_gtc", 2**64 + 1, "largest GTC"),
        ("accepted", [{"min_gtc": 2, "max_gtc": 1}], "min_gtc is above max_gtc"),
        ("accepted", [{"min_gtc": 2}], "max_gtc: this setting is required"),
        ("staging_prefix", "../up", "a name or a folder"),
        ("staging_prefix", "mef_tmp", "must not begin like a MEF"),
        ("mtime_offset", "+2 hours", "not a duration"),
        ("options", "s3cret", "must be a table"),
        ("url", ["s3cret"], "must be a string"),
    ],
)
def test_a_bad_target_setting_is_named(key, value, said):
    with pytest.raises(ConfigError, match=rf"^targets\.a\.{key}.*{said}") as raised:
        make_config({"targets": {"a": {"url": "/x", key: value}}})
    assert "s3cret" not in str(raised.value)
