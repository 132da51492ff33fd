"""`mefpub init`, from flags and by asking."""

import os
import shutil
import subprocess
import tomllib

import pytest
from hypothesis import given, settings, strategies as st

from mefpub import load_config
from mefpub.cli import init_questions
from mefpub.init.answers import Answers
from mefpub.init.text import render
from samples import write_mef
from servers.sftp_server import Quirks

LOCAL = ("init", "--spool", "spool", "--to", "billing", "--make-folders")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """It has no .ssh yet."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def asked(cli, monkeypatch):
    monkeypatch.setattr(init_questions, "has_terminal", lambda: True)
    return lambda answers, *flags: cli("init", *flags, input="".join(f"{each}\n" for each in answers))


@pytest.fixture
def sftp(openssh_server, spool, tmp_path):
    """The flags that lead to the server."""
    (tmp_path / "incoming").mkdir()
    url = openssh_server.url(tmp_path / "incoming")
    return "--spool", spool, "--to", url, "--drained", "-o", f"key_file={openssh_server.key_file}"


@pytest.fixture
def fingerprint(openssh_server):
    shown = subprocess.check_output(["ssh-keygen", "-lf", openssh_server.home / "host_key.pub"], text=True)
    return shown.split()[1]


def test_flags_give_a_checked_file_that_delivers_from_any_folder(cli, tmp_path):
    flags = ("--engine", "east", "--keep", "24h", "--overlaps", "trim", "--tz", "Asia/Tokyo", "--state", "st")
    done = cli(*LOCAL, "--drained", "-c", "etc/m.toml", "--name", "lake", "--event-id", "EventId", *flags)
    assert done.code == 0 and "lake:\n  login" in done.out and "`mefpub publish -c etc/m.toml`" in done.out
    config = load_config("etc/m.toml")
    assert (config.engine, config.timezone.key, config.state) == ("east", "Asia/Tokyo", tmp_path / "st")
    lake = config.targets["lake"]
    assert (config.spool.keep, lake.drained, lake.overlaps, config.events.id) == (
        86400,
        True,
        "trim",
        "EventId",
    )
    mef = write_mef(tmp_path / "spool", 1, 10)
    assert cli("publish", "-c", "etc/m.toml").code == 0
    assert (tmp_path / "billing" / mef.name).exists()


def test_every_commented_setting_works_when_its_sign_is_removed(cli, tmp_path):
    assert cli(*LOCAL, "--no-drained", "--json").json["findings"] == []
    lines = (tmp_path / "mefpub.toml").read_text().splitlines()
    assert "drained = false" in lines
    (tmp_path / "all.toml").write_text("\n".join(e.removeprefix("# ") if " = " in e else e for e in lines))
    config = load_config("all.toml")
    assert (config.engine, config.spool.expect_every, config.targets["billing"].overlaps) == (
        "east",
        600,
        "trim",
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "billed twice"),
        (("--drained", "--no-drained"), "not both"),
        (("--drained", "--keep", "soon"), "not a duration"),
        (("--drained", "--engine", "a b"), "engine: must be a name"),
        (("--drained", "--tz", "Mars"), "not a time zone"),
        (("--drained", "-o", "nonsense=1"), "unknown setting"),
        (("--drained", "-o", "hunter2"), "NAME=VALUE"),
        (("--drained", "-o", "password=${UNSET_HERE}"), "export it first"),
        (("--drained", "--state", "/bad\udcff"), "not text"),
    ],
)
def test_wrong_flags_write_nothing(cli, tmp_path, flags, message):
    done = cli(*LOCAL, *flags)
    assert done.code == 2 and message in done.err and "hunter2" not in done.err
    assert os.listdir(tmp_path) == ["home"]


@pytest.mark.parametrize(
    "place", [lambda file: file.write_text("not toml"), lambda file: file.symlink_to("x")]
)
def test_nothing_is_overwritten(cli, tmp_path, place):
    place(file := tmp_path / "mefpub.toml")
    before = file.lstat()
    done = cli(*LOCAL, "--drained")
    assert done.code == 2 and "never overwritten" in done.err
    assert file.lstat() == before and sorted(os.listdir(tmp_path)) == ["home", "mefpub.toml"]


def test_a_failed_check_is_the_exit_code_and_the_file_stays(cli, spool, tmp_path):
    done = cli("init", "--spool", spool, "--to", "unmounted", "--drained")
    assert done.code == cli("check").code == 1
    assert not (tmp_path / "unmounted").exists()


@settings(max_examples=60)
@given(st.lists(st.sampled_from(['"', "\\", "${", "$", "HOME}", "\n", "\x7f", "'''"]) | st.characters()))
def test_any_text_comes_back_as_it_was_typed(tmp_path_factory, parts):
    text = "".join(parts).encode(errors="ignore").decode()
    answers = Answers(name=text, spool="/spool", url="/target", options={"a.b": text})
    (file := tmp_path_factory.getbasetemp() / "typed.toml").write_text(render(answers), encoding="utf-8")
    assert load_config(file).targets[text].options == {"a": {"b": text}}


def test_questions_repeat_until_the_answer_is_usable(asked, tmp_path):
    places = ["'my spool'", "", "mef@host:/incoming", "billing", "y"]
    done = asked([*places, "", "maybe", "n", "a b", "east", "soon", "7d", "", "EventId"])
    assert done.code == 0 and "write a URL" in done.err
    config = load_config("mefpub.toml")
    billing = config.targets["billing"]
    assert (config.spool.path, config.spool.keep, config.engine) == (tmp_path / "my spool", 604800, "east")
    assert (billing.drained, billing.overlaps, config.events.id) == (False, "trim", "EventId")


def test_input_that_ends_at_drained_writes_no_file(asked, tmp_path):
    assert asked([""], *LOCAL[1:]).code == 1
    assert not (tmp_path / "mefpub.toml").exists()


def test_a_script_trusts_no_server_unasked(cli, sftp, fingerprint, home):
    done = cli("init", *sftp, input="yes\n")
    assert done.code == 1 and fingerprint in done.out and not os.listdir(home)
    subprocess.run(
        done.out.partition("run: ")[2].partition("known_hosts")[0] + "known_hosts", shell=True, check=True
    )
    assert cli("check").code == 0


def test_a_script_trusts_only_the_key_that_it_names(cli, sftp, fingerprint, home, tmp_path):
    wrong = cli("init", *sftp, "--host-key", "SHA256:" + "A" * 43)
    assert wrong.code == 2 and fingerprint in wrong.err
    assert not os.listdir(home) and not (tmp_path / "mefpub.toml").exists()
    assert cli("init", *sftp, "--host-key", fingerprint).code == 0


def test_a_declined_key_is_not_trusted(asked, sftp, fingerprint, home):
    done = asked(["", "y", "SHA256:other", "no"], *sftp)
    assert done.code == 1 and fingerprint in done.err and not os.listdir(home)


def test_a_changed_key_is_never_offered(cli, sftp, fingerprint, home, openssh_server):
    (home / ".ssh").mkdir()
    other = (openssh_server.home / "id_ed25519.pub").read_text()
    (known := home / ".ssh/known_hosts").write_text(line := f"[127.0.0.1]:{openssh_server.port} {other}")
    done = cli("init", *sftp, "--host-key", fingerprint)
    assert done.code == 1 and "has changed" in done.out and known.read_text() == line


def test_a_newcomer_corrects_the_key_and_the_folder_and_delivers(
    cli, asked, openssh_server, fingerprint, spool, home, tmp_path
):
    (home / ".ssh").mkdir()
    (home / ".ssh/known_hosts").write_text("# no line end")
    (incoming := tmp_path / "incoming").mkdir()
    key = shutil.copy(openssh_server.key_file, home / "billing.key")
    corrections = ["keyfile", "key_file", "~/billing.key", "url", openssh_server.url(incoming)]
    done = asked([spool, openssh_server.url("/nowhere"), fingerprint, *corrections, "y", "", "", "send"])
    assert done.code == 0 and "/nowhere" in done.err.rpartition("key_file (Enter")[2], done.err
    assert load_config("mefpub.toml").targets["billing"].options == {"key_file": str(key)}
    mef = write_mef(spool, 1, 10)
    assert cli("publish").code == 0 and (incoming / mef.name).exists()


def test_a_password_goes_to_a_variable(cli, sftp_server, spool, tmp_path, monkeypatch):
    monkeypatch.setattr(sftp_server, "password", "s3cr/et")
    monkeypatch.setattr(sftp_server, "quirks", Quirks(logins=("password",)))
    (tmp_path / "incoming").mkdir()
    url = sftp_server.url(tmp_path / "incoming").replace("@", ":s3cr%2Fet@", 1)
    known = f"known_hosts={sftp_server.known_hosts}"
    done = cli("init", "--spool", spool, "--to", url, "--no-drained", "-o", known)
    text = (tmp_path / "mefpub.toml").read_text()
    assert done.code == 0 and "s3cr" not in text + done.out + done.err
    assert tomllib.loads(text)["targets"]["billing"]["options"]["password"] == "${MEFPUB_BILLING_PASSWORD}"
    assert "export MEFPUB_BILLING_PASSWORD" in done.out and cli("check").code == 2
    monkeypatch.setenv("MEFPUB_BILLING_PASSWORD", "s3cr/et")
    assert cli("check").code == 0


@pytest.mark.parametrize(
    ("url", "option"),
    [
        ("s3://bucket", "secret_access_key"),
        ("memory://x", "storage.pw"),
        ("memory://me:hunter2@x/y", "storage.key"),
    ],
)
def test_any_backends_secrets_stay_out_of_the_file(url, option):
    text = render(Answers(name="lake", spool="/spool").with_url(url).with_option(option, "hunter2"))
    assert "hunter2" not in text and '"${MEFPUB_LAKE_' in text
