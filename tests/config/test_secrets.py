"""A secret in the wrong setting is neither shown nor stored."""

import base64
import dataclasses
import json
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import pytest

from mefpub import ConfigError, configured_targets, load_config, make_config, open_target
from mefpub.config.schema import build
from mefpub.config.settings import Config
from mefpub.registry.plugins import installed
from samples import write_config, write_mef

CORE = "Zq7xK3pW9vT2mR8nB5cY4dLh"
PEM = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{CORE}\n-----END OPENSSH PRIVATE KEY-----\n"
RECOGNISABLE = {
    "key": PEM,
    "key on one line": PEM.replace("\n", "\\n"),
    "key in base64": base64.b64encode(PEM.encode()).decode() + CORE,
    "service account": json.dumps({"type": "service_account", "private_key": CORE}),
    "Google token": f"ya29.{CORE}",
    "Amazon key": f"{CORE}/sJ6fG1aE0uNoPiw",
    "Amazon key with a slash first": f"/{CORE}sJ6fG1aE0uNoPiw",
}
PASSWORD = "hunter2"
# Nothing connects to these: the walk ends where the settings are read.
URLS = {
    "local": "/srv/mef",
    "sftp": "sftp://mef@127.0.0.1/mef",
    "s3": "s3://bucket/mef",
    "gcs": "gs://bucket/mef",
    "generic": "memory://mef",
}


def settings_of(shape, path=()):
    """The path and the type of each setting. A list is entered at 0, and the table of targets at `t`."""
    hints = typing.get_type_hints(shape)
    for each in dataclasses.fields(shape):
        hint, here = hints[each.name], (*path, each.name)
        if typing.get_origin(hint) is tuple:
            hint, here = typing.get_args(hint)[0], (*here, 0)
        elif typing.get_origin(hint) is Mapping:
            hint, here = typing.get_args(hint)[1], (*here, "t")
        if dataclasses.is_dataclass(hint):
            yield from settings_of(hint, here)
        elif hint is not Any and each.metadata.get("setting", True):
            yield here, typing.get_args(hint) or (hint,), each


def every_setting():
    for path, kinds, _ in settings_of(Config):
        yield pytest.param("local", path, kinds, id=".".join(map(str, path)))
    for backend in installed().backends:
        for path, kinds, each in settings_of(backend.Options, ("targets", "t", "options")):
            if backend.name in URLS and each.repr and not each.name.endswith("_env"):
                yield pytest.param(backend.name, path, kinds, id=f"{backend.name}.{each.name}")


def with_setting(backend, path, value):
    settings = {"spool": {"path": "spool"}, "targets": {"t": {"url": URLS[backend]}}}
    table = settings
    for key, following in pairwise(path):
        default = [{"min_gtc": 1, "max_gtc": 2}] if following == 0 else {}
        table = table[0] if key == 0 else table.setdefault(key, default)
    table[path[-1]] = value
    return settings


@pytest.fixture
def error_of(tmp_path):
    def error_of(settings):
        with pytest.raises(ConfigError) as raised:
            configured_targets(load_config(write_config(tmp_path / "mefpub.toml", settings)))
        return str(raised.value)

    return error_of


@pytest.mark.parametrize(("backend", "path", "kinds"), list(every_setting()))
def test_every_setting_refuses_a_secret_by_name_without_showing_it(
    error_of, monkeypatch, backend, path, kinds
):
    monkeypatch.setenv("SFTP_PASSWORD", PASSWORD)
    values = ["${SFTP_PASSWORD}", *RECOGNISABLE.values()]
    for number, secret in enumerate(RECOGNISABLE.values()):
        monkeypatch.setenv(f"VALUE{number}", secret)
        values.append(f"${{VALUE{number}}}")
    if Path in kinds:
        values += [CORE, f"{PASSWORD}Pa$$", f"mef:{PASSWORD}@host/mef"]
    if str not in kinds and (Path not in kinds or "options" in path):
        monkeypatch.setenv("VALUE", PASSWORD)
        values += [PASSWORD, "${VALUE}"]
    for value in values:
        message = error_of(with_setting(backend, path, value))
        assert next(key for key in reversed(path) if key) in message, value
        assert CORE not in message and PASSWORD not in message, value


@pytest.mark.parametrize(
    "url",
    [
        "sftp://${SFTP_PASSWORD}@127.0.0.1/mef",
        "sftp://mef@127.0.0.1/${SFTP_PASSWORD}",
        "sftp://mef:${WITH_SLASH}@127.0.0.1/mef",
        f"gs://ya29.{CORE}@bucket/mef",
        f"s3://{RECOGNISABLE['Amazon key']}",
        f"mef:{PASSWORD}@127.0.0.1:/mef",
        "/mnt/${SFTP_PASSWORD}",
    ],
)
def test_a_url_takes_a_secret_only_as_its_password(error_of, monkeypatch, url):
    monkeypatch.setenv("SFTP_PASSWORD", PASSWORD)
    monkeypatch.setenv("WITH_SLASH", f"22/{PASSWORD}")
    message = error_of({"targets": {"t": {"url": url}}})
    assert "targets.t.url" in message and CORE not in message and PASSWORD not in message


@pytest.mark.parametrize(
    "option", ["key_file", "known_hosts", "ssh_config", "password_env", "passphrase_env"]
)
@pytest.mark.parametrize("secret", [PEM, PASSWORD], ids=["key", "password"])
def test_no_command_shows_or_stores_it(cli, tmp_path, spool, sftp_store, monkeypatch, option, secret):
    monkeypatch.setenv("KEY", secret)
    target = sftp_store.settings(retries=0)
    target["options"] = {**target["options"], option: "${KEY}"}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": target}})
    write_mef(spool, 1, 10)
    outcomes = [
        cli("publish", "-v", "--metrics-file", "metrics.prom"),
        cli("publish", "--json", "--log-format", "json"),
        cli("check"),
        cli("status", "--json"),
    ]
    assert outcomes[0].code == 2 and option in outcomes[0].err
    texts = [text for outcome in outcomes for text in (outcome.out, outcome.err)]
    texts += [f"{path} {path.is_file() and path.read_bytes()}" for path in tmp_path.rglob("*")]
    assert not [text for text in texts if CORE in text or PASSWORD in text]


def test_the_variable_that_names_the_configuration_may_hold_it_by_mistake(cli, monkeypatch):
    monkeypatch.setenv("MEFPUB_CONFIG", f'[targets.t]\noptions.password = "{PASSWORD}"')
    outcome = cli("status")
    assert outcome.code == 2 and "MEFPUB_CONFIG" in outcome.err and PASSWORD not in outcome.err


def test_the_api_refuses_it_too():
    with pytest.raises(ConfigError, match=r"options\.key_file: names no file") as raised:
        open_target(URLS["sftp"], options={"key_file": PEM})
    assert CORE not in str(raised.value)


@pytest.mark.parametrize(
    "path", ["id_ed25519", "keys/id_rsa", "Billing-Key2.pem", "./Key2", "/run/Secrets/Key2", "${FOLDER}/Key2"]
)
def test_a_missing_file_is_still_named(cli, tmp_path, spool, sftp_store, monkeypatch, path):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    target = sftp_store.settings(retries=0)
    target["options"] = {**target["options"], "key_file": path}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": target}})
    outcome = cli("publish")
    assert outcome.code == 2 and path.rpartition("/")[2] in outcome.err


@pytest.mark.parametrize(
    ("backend", "path", "value"),
    [
        ("local", ("state",), "${NAME}"),
        ("local", ("state",), "Engine2023"),
        ("local", ("state",), "${MOUNTED_SECRET}/state"),
        ("local", ("state",), f"./{CORE}"),
        ("local", ("state",), "data/Site1A/Engine2B"),
        ("local", ("state",), "~root/State1"),
        ("local", ("service", "metrics_file"), "Mefpub_s1e1b1.prom"),
        ("local", ("spool", "path"), "/data9/mtxProd/s1e1/mefOut/subDomain1/engine1"),
        ("local", ("targets", "t", "url"), "s3://billing/prodEU1/siteA1/engineB2/mefOut3/rawV2"),
        ("local", ("events", "element"), "MtxSubscriberPurchaseEventRecordDataVersion2"),
        ("local", ("targets", "t", "accepted", 0, "reason"), "Ticket#1234: see mailto:ops@example.net"),
        ("local", ("targets", "t", "url"), "sftp://mef:${SFTP_PASSWORD}@127.0.0.1/mef"),
        ("local", ("targets", "t", "url"), "sftp://${LOGIN_SECRET}@127.0.0.1/mef"),
        ("local", ("targets", "t", "url"), f"sftp://mef:ya29.{CORE}@127.0.0.1/mef"),
        ("local", ("targets", "t", "url"), "s3://cdr/0a1b2c3d4e5f6a7b8c9d0e1f2a3b4c5d6e7f/Out"),
        ("s3", ("targets", "t", "options", "kms_key_id"), "${KMS_KEY}"),
        ("s3", ("targets", "t", "options", "profile"), "S3FullAccess-EC2Prod-123456789012"),
        ("sftp", ("targets", "t", "options", "password"), PEM),
        ("sftp", ("targets", "t", "options", "password"), "${SFTP_PASSWORD}"),
        ("gcs", ("targets", "t", "options", "token"), RECOGNISABLE["Google token"]),
    ],
)
def test_ordinary_values_and_secrets_in_their_place_are_taken(tmp_path, monkeypatch, backend, path, value):
    variables = {"NAME": "state2", "SFTP_PASSWORD": "mef", "LOGIN_SECRET": "mef:word", "KMS_KEY": "alias/mef"}
    for name, text in {**variables, "MOUNTED_SECRET": "/run/secrets"}.items():
        monkeypatch.setenv(name, text)
    config = load_config(write_config(tmp_path / "mefpub.toml", with_setting(backend, path, value)))
    assert [target.name for target in configured_targets(config)] == ["t"]


def test_a_path_that_exists_is_taken_whatever_it_looks_like(tmp_path):
    (tmp_path / CORE).mkdir()
    assert make_config({"state": CORE}, folder=tmp_path).state == tmp_path / CORE


def test_a_plugin_gets_its_secrets_as_plain_text_and_its_parsers_quote_none(tmp_path, monkeypatch):
    @dataclass
    class Options:
        signature: str = field(default="", repr=False)
        api_key: str = ""
        storage: Mapping[str, Any] = field(default_factory=dict)
        ratio: Annotated[float, float] = 1.0

    monkeypatch.setenv("API_TOKEN", PEM)
    given = {"signature": "${API_TOKEN}", "api_key": "${API_TOKEN}", "storage": {"a": ["${API_TOKEN}"]}}
    file = write_config(tmp_path / "mefpub.toml", with_setting("local", ("targets", "t", "options"), given))
    options = build(Options, load_config(file).targets["t"].options, where="options")
    texts = [options.signature, options.api_key, *options.storage["a"]]
    assert [(type(text), text) for text in texts] == [(str, PEM)] * 3
    with pytest.raises(ConfigError, match="ratio: could not convert") as raised:
        build(Options, {"ratio": PASSWORD})
    assert PASSWORD not in str(raised.value)
