"""The commands against real FTP servers."""

import gzip
import os
import random

import pytest

from mefpub import open_target
from mefpub.backend import NotFoundError, PermanentError, TransientError
from mefpub.errors import ConfigError, TargetError
from samples import mef_name, write_mef
from servers.ftp import SERVERS
from servers.ftp_certificates import Certificates
from servers.ftp_daemons import PASSWORD, ProFtpdFtp, Vsftpd

MEF = mef_name(1, 10)
DATA = random.Random(1).randbytes(1_500_000)


def target_on(store, **options):
    return open_target(store.url, options=store.options | options, retries=0, timeout=20)


def write_large_mef(spool):
    (spool / MEF).write_bytes(gzip.compress(f"<a><MtxEventRecordData/>{DATA.hex()}</a>".encode(), 1))
    return spool / MEF


@pytest.mark.parametrize("tls", [False, True], ids=["ftp", "ftps"])
@pytest.mark.parametrize("server", SERVERS)
def test_a_large_mef_and_a_batch_arrive(server, tls, start_ftp, ftp_certificates, configure, cli, spool):
    store = start_ftp(server, tls=ftp_certificates if tls else None)
    configure(store)
    paths = [write_large_mef(spool), *(write_mef(spool, low, low + 9) for low in range(11, 300, 10))]

    assert cli("publish").code == 0

    assert {name: store.get(name) for name in store.names("mef_")} == {p.name: p.read_bytes() for p in paths}
    assert not [name for name in store.all_names() if "-stage-" in name or "-aside-" in name]
    assert cli("verify", "--deep").code == 0


def test_dated_folders_and_done_files(start_ftp, configure, cli, spool):
    store = configure(start_ftp("vsftpd"), folders="%Y/%m", done_file="{name}.done")
    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    assert sorted(os.listdir(store.folder / "2023/04")) == [MEF, f"{MEF}.done"]


@pytest.mark.parametrize("tls", [False, True], ids=["ftp", "ftps"])
def test_check_warns_of_plain_ftp_only(tls, start_ftp, ftp_certificates, configure, cli):
    configure(start_ftp("vsftpd", tls=ftp_certificates if tls else None))
    checked = cli("check", "--json")
    assert checked.code == 0, checked.out
    assert ("sends the password and the files unencrypted" in checked.out) is not tls


@pytest.mark.parametrize("server", ["proftpd", "vsftpd"])
def test_a_server_that_demands_tls_gets_the_advice(server, start_ftp, ftp_certificates, configure, cli):
    store = start_ftp(server, tls=ftp_certificates)
    store.url = store.url.replace("ftps:", "ftp:")
    del store.options["ca_bundle"]
    configure(store)
    assert "; write ftps:// in the url" in cli("check").out


def test_staged_files_that_vsftpd_hides_are_removed(start_ftp, configure, cli, spool):
    store = configure(start_ftp("vsftpd"))
    with target_on(store) as dead:
        [staged] = dead.uploads.stage([dead.uploads.new("mef", MEF, b"left by a crash")])
    assert staged.token.startswith(".") and store.all_names() == [staged.token]
    write_mef(spool, 1, 10)

    assert cli("publish").code == 0
    assert staged.token not in store.all_names()


def test_the_mtime_of_a_server_on_local_time_is_noticed(start_ftp, configure, cli, monkeypatch):
    """Debian's vsftpd.conf has this setting."""
    monkeypatch.setattr(Vsftpd, "environment", lambda server: {"TZ": "EAST-3"})
    store = configure(start_ftp("vsftpd", "use_localtime=YES"))
    assert 'mtime_offset = \\"3h\\"' in cli("check", "--json").out
    configure(store, mtime_offset="3h")
    assert cli("check").code == 0


class TestTls:
    def refusal(self, store, **options):
        with pytest.raises(TargetError) as raised:
            open_target(store.url, options={"password": PASSWORD, **options}, retries=0).files()
        assert "PASS" not in store.server.log.read_text()
        return str(raised.value)

    def test_an_unknown_ca_is_refused_before_the_login(self, start_ftp, ftp_certificates):
        message = self.refusal(start_ftp("pyftpdlib", "--debug", tls=ftp_certificates))
        assert "certificate is not accepted" in message and "options.ca_bundle" in message

    def test_a_certificate_for_another_name_is_refused(self, start_ftp, tmp_path):
        other = Certificates(tmp_path / "other", "DNS:other.example")
        message = self.refusal(start_ftp("pyftpdlib", "--debug", tls=other), ca_bundle=other.ca)
        assert "certificate is not valid for '127.0.0.1'" in message

    def test_a_server_without_tls_gets_no_password(self, start_ftp):
        store = start_ftp("pyftpdlib", "--debug")
        assert target_on(store).files() == [] and "PASS" in store.server.log.read_text()
        store.server.log.write_text("")
        store.url = store.url.replace("ftp:", "ftps:")
        assert "TLS is refused" in self.refusal(store)

    def test_the_bundle_may_be_the_servers_own_certificate(self, start_ftp, ftp_certificates):
        store = start_ftp("vsftpd", tls=ftp_certificates)
        assert target_on(store, ca_bundle=ftp_certificates.certificate).files() == []

    def test_implicit_tls(self, start_ftp, ftp_certificates):
        store = start_ftp("vsftpd", "implicit_ssl=YES", tls=ftp_certificates)
        store.put(MEF, DATA)
        assert target_on(store, implicit_tls=True).filesystem.cat_file(MEF) == DATA

    def test_sessions_are_reused_with_tls_1_2_too(self, start_ftp, ftp_certificates):
        store = start_ftp("proftpd", "TLSProtocol TLSv1.2", tls=ftp_certificates)
        store.put(MEF, DATA)
        assert target_on(store).filesystem.cat_file(MEF) == DATA

    def test_a_bundle_without_a_certificate(self, tmp_path):
        (bundle := tmp_path / "ca.pem").write_text("nothing")
        with pytest.raises(ConfigError, match=r"ca\.pem: it has no certificate"):
            open_target("ftps://127.0.0.1:1/in", options={"ca_bundle": bundle}).files()


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("ftp:///in", {}, "needs a host"),
        ("ftp://127.0.0.1/in", {"implicit_tls": True}, "need an ftps:// URL"),
        ("ftp://mef:a%0D%0ADELE%20x@127.0.0.1/in", {}, "password has a line end"),
        ("ftp://127.0.0.1/in", {"connections": 0}, "between 1 and 64"),
        ("ftp://127.0.0.1/in", {"pasword": "x"}, "did you mean 'password'"),
    ],
)
def test_bad_settings(url, options, message):
    with pytest.raises(ConfigError, match=message):
        open_target(url, options=options)


@pytest.mark.parametrize(
    ("server", "settings"),
    [
        ("vsftpd", ["cmds_denied=SIZE,RETR,DELE"]),
        ("vsftpd", ["deny_file=*mef_*"]),
        ("proftpd", ["<Limit MLST SIZE RETR DELE>", "DenyAll", "</Limit>"]),
    ],
    ids=["commands", "names", "limit"],
)
def test_a_forbidden_file_is_not_absent(start_ftp, server, settings):
    store = start_ftp(server, *settings)
    store.put(MEF, b"content")
    backend, names = target_on(store).backend, [MEF, mef_name(11, 20)]
    for answers in (backend.stat(names), backend.read(names, 100), backend.remove(names)):
        assert list(map(type, answers)) == [PermanentError, NotFoundError]


@pytest.mark.parametrize("server", ["vsftpd", "proftpd"])
@pytest.mark.parametrize("locked", ["incoming", "incoming/inner"])
def test_a_folder_that_may_not_be_entered_is_not_absent(start_ftp, server, locked, tmp_path, request):
    store = start_ftp(server)
    store.url += "/inner"
    (store.folder / "inner").mkdir()
    store.put(f"inner/{MEF}", b"content")
    (tmp_path / locked).chmod(0)
    request.addfinalizer(lambda: (tmp_path / locked).chmod(0o700))
    target = target_on(store)

    assert type(target.backend.stat([MEF])[0]) is PermanentError
    with pytest.raises(TargetError, match="the server answered: 550"):
        target.files()


def test_a_folder_that_vsftpd_may_not_read_is_not_empty(start_ftp, request):
    store = start_ftp("vsftpd")
    store.folder.chmod(0o300)
    request.addfinalizer(lambda: store.folder.chmod(0o700))
    with pytest.raises(TargetError, match="failed to open directory"):
        target_on(store).files()


@pytest.mark.parametrize("server", SERVERS)
def test_symbolic_links_are_followed(start_ftp, server):
    store = start_ftp(server)
    store.put("a", b"content")
    (store.folder / "b").symlink_to("a")
    (store.folder / "c").symlink_to(store.server.home)
    listed = sorted((info.name, info.size, info.is_folder) for info in target_on(store).files())
    assert listed == [("a", 7, False), ("b", 7, False), ("c", 0, True)]


def test_a_path_may_start_at_the_login_directory(start_ftp):
    store = start_ftp("vsftpd")
    (store.server.home / "in").mkdir()
    (store.server.home / "in" / MEF).touch()
    store.url = store.server.url("/~/in")
    assert [info.name for info in target_on(store).files()] == [MEF]


def test_open_files_survive_other_requests(start_ftp, ftp_certificates):
    store = start_ftp("proftpd", tls=ftp_certificates)
    store.put("a", DATA * 8)
    store.put("b", DATA)
    fs = target_on(store, connections=1).filesystem
    with fs.open("a") as first, fs.open("b") as second:
        heads = first.read(1000), second.read(1000)
        assert (sorted(fs.ls("", detail=False)), fs.cat_file("b")) == (["a", "b"], DATA)
        with fs.open("a") as abandoned:
            abandoned.read(1)
        assert fs.size("b") == len(DATA)
        assert (heads[0] + first.read(), heads[1] + second.read()) == (DATA * 8, DATA)


def test_a_download_that_is_cut_off_does_not_end_like_a_file(start_ftp):
    store = start_ftp("vsftpd")
    store.put(MEF, DATA * 30)
    with target_on(store).backend.open(MEF) as stream:
        stream.read(1)
        store.server.stop()
        with pytest.raises((EOFError, OSError)):
            stream.read()


@pytest.mark.parametrize(("server", "setting"), [("proftpd", "MaxClients 2"), ("vsftpd", "max_per_ip=2")])
def test_a_limit_on_connections_only_slows_a_batch(start_ftp, configure, cli, spool, server, setting):
    store = configure(start_ftp(server, setting))
    names = [write_mef(spool, low, low + 9).name for low in range(1, 400, 10)]
    assert cli("publish").code == 0
    assert store.names("mef_") == sorted(names)


class TestDirectUpload:
    ONLY_STOR = ("<Limit DIRS READ MLST MLSD SIZE MDTM RNFR DELE MKD>", "DenyAll", "</Limit>")

    @pytest.mark.parametrize(
        ("server", "settings"), [("proftpd", ONLY_STOR), ("vsftpd", ["cmds_allowed=TYPE,PASV,STOR,QUIT"])]
    )
    def test_an_account_that_may_only_store(
        self, start_ftp, configure, cli, spool, tmp_path, server, settings
    ):
        (tmp_path / "control").mkdir()
        store = configure(start_ftp(server, *settings), upload="direct", control=tmp_path / "control")
        path = write_large_mef(spool)
        published = cli("publish")
        assert published.code == 0, published.err
        assert (store.all_names(), store.get(MEF)) == ([MEF], path.read_bytes())

    def test_a_refused_stor_wrote_nothing(self, start_ftp):
        store = start_ftp("vsftpd", "cmds_denied=STOR")
        target = target_on(store)
        [answer] = target.backend.write_directly([target.uploads.new("mef", MEF, DATA)])
        assert (type(answer), store.all_names()) == (PermanentError, [])


@pytest.mark.parametrize("kind", [ProFtpdFtp, Vsftpd])
def test_a_full_disk(kind, small_disk, tmp_path):
    disk = small_disk("1m")

    class OnDisk(kind):
        # In the disk's namespace, everybody is root.
        uid = gid = 0

        def command(self):
            return disk.command(*super().command())

    with OnDisk(tmp_path / "server") as server:
        target = open_target(server.url(disk.path), options=server.options, retries=0)
        upload = target.uploads.new("mef", MEF, DATA * 10)
        [staged] = target.uploads.stage([upload])
        assert isinstance(staged, PermanentError) and os.listdir(disk.view) == []
        [written] = target.backend.write_directly([upload])
        assert isinstance(written, TransientError) and not written.refused
