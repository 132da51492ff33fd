"""The guide's configuration for three engines, with its steps, on OpenSSH, MinIO and GnuPG."""

import hashlib
import shutil
import tomllib
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from manual import ROOT, blocks
from samples import write_config, write_mef
from servers import free_port, wait_until
from servers.gnupg import GnuPG

ENGINES = {"east": 10, "west": 20, "north": 30}


def guide_settings(folder, ssh, lake, endpoint):
    text = blocks((ROOT / "docs/guide/several-engines.md").read_text(), "toml")[0]
    own_files = f'known_hosts = "{ssh.known_hosts}", ssh_config = "{ssh.home}/ssh_config"'
    for printed, ours in {
        '"/var/': f'"{folder}/var/',
        '"/srv/': f'"{folder}/srv/',
        "sftp://mef@billing.example.net": ssh.url(folder),
        "s3://cdr-archive": f"s3://{lake.bucket}",
        "https://minio.example.net:9000": endpoint,
        ":9464": f":{free_port()}",
        '"id_ed25519"': f'"id_ed25519", {own_files}',
    }.items():
        assert printed in text
        text = text.replace(printed, ours)
    return tomllib.loads(text)


def test_three_engines_are_billed_and_stated(cli, start, tmp_path, openssh_server, minio_server, minio_store):
    settings = guide_settings(tmp_path, openssh_server, minio_store, minio_server.endpoint)
    settings["targets"]["billing"]["receipts_every"] = "1s"
    write_config(tmp_path / "mefpub.toml", settings)
    shutil.copy(openssh_server.key_file, tmp_path)
    mefs = {}
    for engine, last in ENGINES.items():
        for place in ("var/spool/mef", "srv/mef", "incoming", "acks"):
            (tmp_path / place / engine).mkdir(parents=True)
        mefs[engine] = write_mef(tmp_path / "var/spool/mef" / engine, 1, last, events=last)

    with GnuPG() as gpg:
        (tmp_path / "billing.pub.asc").write_bytes(gpg.public(gpg.new_pair("billing")))
        assert (checked := cli("check")).code == 0, checked.out
        service = start(settings)
        for engine, mef in mefs.items():
            done = tmp_path / "incoming" / engine / f"{mef.name}.gpg.done"
            wait_until(done.exists, done)
            sent = done.with_suffix("").read_bytes()
            assert done.read_text().startswith(hashlib.sha256(sent).hexdigest())
            assert gpg.decrypt(sent)[0] == mef.read_bytes()
            done.with_suffix("").unlink(), done.unlink()
            (tmp_path / "acks" / engine / f"{mef.name}.ack").touch()

    for engine, mef in mefs.items():
        service.wait_for(f"receipted_files:{engine}:billing", 1)
        for target in settings["targets"]:
            service.wait_for(f"delivered_files:{engine}:{target}", 1)
        assert (tmp_path / "srv/mef" / engine / mef.name).read_bytes() == mef.read_bytes()
        day = datetime.fromtimestamp(int(mef.name.split("_")[1]), ZoneInfo(settings["timezone"]))
        assert minio_store.get(f"{engine}/dt={day:%F}/{mef.name}") == mef.read_bytes()
    wait_until(lambda: service.get("/")[1].count(">delivered<") == 9, "nine rows on the page")
    service.stop()

    today, margin = datetime.now(UTC).date(), timedelta(days=2)
    statement = cli("statement", "--from", today - margin, "--to", today + margin)
    [total] = (line for line in statement.out.splitlines() if line.startswith("billing, all engines"))
    assert (statement.code, total.split()[3:7]) == (0, ["3", "60", "3", "60"])
