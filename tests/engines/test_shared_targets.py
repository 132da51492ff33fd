import os
import threading

import pytest

from clocks import FakeClock
from mefpub.backend import hookimpl
from mefpub.system.clock import Clock
from mefpub_local.backend import LocalBackend
from servers import wait_until


def with_engines(site, count):
    for number in range(count - 2):
        site.add(f"e{number}")
    del site.settings["targets"]["copy"]
    return list(site.settings["engines"])


def over_sftp(site, server, **more):
    url = server.url(site.folder / "billing") + "/{engine}"
    site.settings["targets"]["billing"] = {"url": url, "options": server.options, **more}


def logins(server):
    return server.log.read_text().count("Accepted publickey")


@pytest.mark.parametrize(("connections", "drained"), [(1, True), (3, False)])
def test_engines_share_the_logins_of_a_target(site, cli, openssh_server, connections, drained):
    engines = with_engines(site, 6)
    over_sftp(site, openssh_server, connections=connections, drained=drained)
    site.write()
    names = {engine: [site.drop(engine, skip=at), site.drop(engine)] for at, engine in enumerate(engines)}
    before = logins(openssh_server)

    assert cli("publish").code == 0

    assert 1 <= logins(openssh_server) - before <= connections
    for engine in engines:
        assert site.mefs(engine) == sorted(names[engine]) == sorted(site.reported(engine))
    before = logins(openssh_server)
    assert (cli("audit").code, cli("report").code) == (0, 0)
    assert logins(openssh_server) - before == 2


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_each_engine_keeps_to_its_prefix_on_a_shared_connection(site, cli, request, kind):
    store = request.getfixturevalue(f"{kind}_store")
    site.settings["targets"] = {"lake": store.settings(url=store.url + "/{engine}", connections=1)}
    site.write()
    names = {"east": site.drop("east"), "west": site.drop("west", skip=1)}

    assert (cli("publish").code, cli("verify", "--deep").code) == (0, 0)

    for engine, name in names.items():
        assert store.get(f"{engine}/{name}") == (site.spool(engine) / name).read_bytes()
        assert cli("audit", "--engine", engine, "--json").json["files"] == 1


def test_engines_share_an_ftp_session(site, cli, start_ftp):
    store = start_ftp("pyftpdlib")
    site.settings["targets"] = {"ftp": store.settings(url=store.url + "/{engine}", connections=1)}
    site.write()
    names = {"east": site.drop("east"), "west": site.drop("west", skip=1)}
    for engine in names:
        (store.folder / engine).mkdir()

    assert cli("publish").code == 0

    assert {engine: site.mefs(engine, "incoming") for engine in names} == {k: [v] for k, v in names.items()}


def test_a_missing_folder_is_not_made_and_stops_no_other_engine(site, cli, openssh_server):
    with_engines(site, 2)
    over_sftp(site, openssh_server, connections=1)
    site.write()
    (site.folder / "billing/west").rmdir()
    name = site.drop("east")
    site.drop("west")

    outcome = cli("publish")

    assert (outcome.code, site.reported("east"), os.listdir(site.folder / "billing")) == (1, [name], ["east"])
    assert "error: west: billing: the directory or bucket" in outcome.err


def test_a_folder_that_is_a_file_stops_no_other_engine(site, cli, openssh_server):
    engines = with_engines(site, 3)
    over_sftp(site, openssh_server)
    site.write()
    (site.folder / "billing/east").rmdir()
    (site.folder / "billing/east").touch()
    names = {engine: site.drop(engine) for engine in engines}

    assert cli("publish").code == 1

    assert [site.reported(engine) for engine in engines[1:]] == [[names[engine]] for engine in engines[1:]]


def test_a_shared_connection_that_is_cut_loses_and_doubles_nothing(site, start, sftp_server):
    engines = with_engines(site, 3)
    over_sftp(site, sftp_server, drained=True)
    start(site.settings)
    names = {engine: [site.arrives(engine)] for engine in engines}

    sftp_server.hang_up()

    for engine in engines:
        names[engine].append(site.arrives(engine))
        assert site.mefs(engine) == sorted(names[engine]) == sorted(site.reported(engine))


def test_engines_share_the_bandwidth(site, start):
    class Waits(FakeClock):
        longest = 0.0

        def sleep(self, seconds):
            self.longest = max(self.longest, seconds)

    site.settings["targets"] = {"billing": {**site.settings["targets"]["billing"], "bandwidth": "1KB"}}
    names = {engine: site.drop(engine, events=5000) for engine in ("east", "west")}
    size = sum((site.spool(engine) / name).stat().st_size for engine, name in names.items())

    start(site.settings, clock=(clock := Waits(Clock().time())))

    wait_until(lambda: site.mefs("east") and site.mefs("west"), "both MEFs")
    # The clock stands still, so the last piece waits for all that went before it.
    assert clock.longest >= size / 1000


class Gated:
    """A plugin for `gated://` URLs, whose large uploads wait until `is_open` is set."""

    def __init__(self):
        self.is_open, self.waiting, self.logins = threading.Event(), [], []
        gate = self

        class Unshared(LocalBackend):
            api_version, name, schemes = 1, "unshared", ("unshared",)

            def start(self):
                gate.logins.append(self.location.path)
                super().start()

            def stage_ahead(self, uploads):
                return None

        class Shared(Unshared):
            name, schemes = "gated", ("gated",)

            def change_folder(self, location):
                self.close()
                LocalBackend.__init__(self, location, self.options)
                LocalBackend.start(self)

            def stage(self, uploads):
                if len(uploads) > 50:
                    gate.waiting.append(self.location.path)
                    gate.is_open.wait(60)
                return super().stage(uploads)

        self.kinds = [Unshared, Shared]

    @hookimpl
    def mefpub_backends(self):
        return self.kinds


def test_backlogs_leave_a_connection_to_a_quiet_engine(site, start):
    *busy, quiet = with_engines(site, 3)
    site.settings["targets"]["billing"] = {
        "url": f"gated://{site.folder}/billing/{{engine}}",
        "connections": 2,
    }
    for engine in busy:
        for _ in range(51):
            site.drop(engine)
    start(site.settings, plugins=[gate := Gated()])
    try:
        wait_until(lambda: gate.waiting, "a backlog to start")

        site.arrives(quiet)

        assert len(gate.waiting) == 1
    finally:
        gate.is_open.set()
    wait_until(lambda: all(len(site.reported(engine)) == 51 for engine in busy), "the backlogs")


def test_a_backend_that_cannot_change_its_folder_gets_a_connection_for_each_engine(site, start):
    site.settings["targets"] = {"billing": {"url": f"unshared://{site.folder}/billing/{{engine}}"}}
    start(site.settings, plugins=[gate := Gated()])

    site.arrives("east"), site.arrives("west")

    assert {os.path.basename(path) for path in gate.logins} == {"east", "west"}
