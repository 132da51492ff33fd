"""Replies and faults that the real servers here cannot be set to give."""

import time
from contextlib import ExitStack

import pytest
from pyftpdlib.filesystems import AbstractedFS

from mefpub import open_target
from mefpub.backend import FileInfo, NotFoundError, PermanentError, TransientError
from mefpub.errors import TargetError
from samples import mef_name, write_mef
from servers.ftp_daemons import PASSWORD
from servers.ftp_in_process import serving

MEF = mef_name(1, 10)
NO_MLSD = ("MLSD", "MLST")


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda *habits, **more: stack.enter_context(serving(tmp_path / "incoming", *habits, **more))


def target_on(store, **settings):
    return open_target(store.url, options=store.options, retries=0, timeout=20, **settings)


def sent(store, verb):
    return [line for line in store.commands if line.startswith(verb)]


class Terse:
    def respond(self, reply, **more):
        super().respond("550 Requested action not taken." if reply.startswith("550") else reply, **more)


def listing_as(line_of):
    class Files(AbstractedFS):
        def format_list(self, folder, names, ignore_err=True):
            return (f"{line}\r\n".encode() for name in names if (line := line_of(name)))

    return type("Habits", (Terse,), {"abstracted_fs": Files})


def test_one_stor_a_file_over_several_connections(serve):
    store = serve()
    target = target_on(store)
    uploads = [target.uploads.new("mef", mef_name(n, n), bytes(300_000)) for n in range(1, 31)]
    assert target.uploads.commit(target.uploads.stage(uploads)) == [None] * 30
    assert [len(sent(store, verb)) for verb in ("STOR", "APPE", "REST", "USER")] == [30, 0, 0, 8]


def test_of_two_commits_to_one_name_the_first_wins(serve):
    store = serve()
    target = target_on(store)
    staged = target.backend.stage([target.uploads.new("mef", MEF, b"%d" % n) for n in range(12)])
    assert [answer is None for answer in target.backend.commit(staged)] == [True] + [False] * 11
    assert store.get(MEF) == b"0"


def test_the_address_in_a_passive_reply_is_ignored(serve):
    class BehindNat:
        masquerade_address = "127.0.0.9"

    store = serve(BehindNat)
    store.put(MEF, b"content")
    assert target_on(store).filesystem.cat_file(MEF) == b"content"


@pytest.mark.parametrize("name", ["x\r\nDELE /incoming/kept", "x\nDELE /incoming/kept", "kept\0x", "kept "])
def test_no_name_becomes_a_command_or_another_name(serve, name):
    store = serve()
    store.put("kept", b"content")
    backend = target_on(store).backend
    for [answer] in (backend.stat([name]), backend.remove([name])):
        assert type(answer) is PermanentError and "FTP cannot name" in str(answer)
    assert (store.all_names(), sent(store, "DELE")) == (["kept"], [])
    assert backend.stat(["kept"])[0].size == 7


def test_a_password_that_the_server_quotes_is_hidden(serve):
    class Quoting:
        def ftp_PASS(self, line):
            self.respond(f"500 'PASS {line}' not understood")

    with pytest.raises(TargetError, match="not understood") as raised:
        target_on(serve(Quoting)).files()
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("without", [(), NO_MLSD], ids=["MLSD", "LIST"])
def test_one_listing_proves_a_batch_absent(serve, without):
    store = serve(Terse, without=without)
    store.put(MEF, b"content")
    answers = target_on(store).backend.stat([mef_name(1, high) for high in range(10, 50)])
    assert list(map(type, answers)) == [FileInfo] + [NotFoundError] * 39
    assert len(sent(store, ("MLSD", "LIST"))) == 1


def test_the_words_of_a_name_do_not_prove_it_absent(serve):
    class Forbidding:
        def ftp_SIZE(self, path):
            self.respond(f"550 {self.fs.fs2ftp(path)}: forbidden")

    store = serve(Forbidding, without=NO_MLSD)
    store.put(name := "No such file or directory", b"")
    assert type(target_on(store).backend.stat([name])[0]) is PermanentError


def test_a_server_that_always_hides_dot_files_names_the_setting(serve, configure, cli, spool):
    habits = listing_as(lambda name: name[0] != "." and f"-rw-r--r-- 1 a b 7 Jan  1  2020 {name}")
    store = configure(serve(habits, without=NO_MLSD))
    write_mef(spool, 1, 10)
    failed = cli("publish")
    assert failed.code == 1 and 'set staging_prefix = "_mefpub"' in failed.err
    configure(store, staging_prefix="_mefpub")
    assert (cli("publish").code, store.names("mef_")) == (0, [MEF])


@pytest.mark.parametrize(
    "line",
    [
        "-rw-r--r--+   1 jan      0            7 Apr 15 05:59 ",
        "-rw-r--r-- 1 billing Domain Users 7 Apr  5  2023 ",
        "-rwxrwxrwx 1 owner 7 Apr 15 5:59 ",
        "04-15-23  05:59AM                    7 ",
    ],
)
def test_the_forms_of_a_list_line(serve, line):
    store = serve(listing_as(lambda name: line + name), without=NO_MLSD)
    store.put(name := "3 Apr 15 2023 x", b"content", mtime=1681538341)
    assert [(info.name, info.size, info.mtime) for info in target_on(store).files()] == [
        (name, 7, 1681538341)
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [(f"{MEF};1  9  15-APR-2023", "LIST is not understood"), ("x" * 9000, "more than 8192 characters")],
    ids=["form", "length"],
)
def test_a_list_line_that_is_not_understood_is_not_left_out(serve, line, message):
    store = serve(listing_as(lambda name: line), without=NO_MLSD)
    store.put(MEF, b"content")
    with pytest.raises(TargetError, match=message):
        target_on(store).files()


@pytest.mark.parametrize("drained", [False, True])
def test_a_refused_rnto_may_have_shown_a_copy_to_a_consumer(serve, drained):
    class Refusing:
        def ftp_RNTO(self, path):
            self.respond("550 Could not delete the source.")

    target = target_on(serve(Refusing), drained=drained)
    [answer] = target.uploads.commit(target.uploads.stage([target.uploads.new("mef", MEF, b"content")]))
    assert (isinstance(answer, TransientError) and not answer.refused) is drained
    assert "Could not delete" in str(answer)


def test_a_connection_lost_before_rnto_showed_nothing(serve):
    class Dropping:
        def ftp_RNFR(self, path):
            self.close()

    target = target_on(serve(Dropping), drained=True)
    [answer] = target.uploads.commit(target.uploads.stage([target.uploads.new("mef", MEF, b"content")]))
    assert isinstance(answer, TransientError) and answer.refused


def test_a_silent_server_fails_after_the_timeout(serve):
    class Silent:
        def ftp_MLSD(self, path):
            pass

    store = serve(Silent)
    with pytest.raises(TargetError, match="timed out"):
        open_target(store.url, options=store.options, retries=0, timeout=0.5).files()


def test_a_connection_that_was_idle_for_long_is_not_trusted(serve, monkeypatch):
    store, monotonic = serve(), time.monotonic
    target = target_on(store)
    assert (target.files(), target.files(), len(sent(store, "USER"))) == ([], [], 1)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 300)
    assert (target.files(), len(sent(store, "USER"))) == ([], 2)
