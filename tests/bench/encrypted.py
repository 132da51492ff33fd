"""Encrypted delivery over SFTP, beside the script that it replaces: gpg, and then rsync."""

import os

from bench import material
from bench.measuring import Run, measure, require
from servers.gnupg import GnuPG

# Each is decrypted by a gpg process of its own.
_CHECKED = 20


def encrypted_delivery(bench, count, events, algorithm, publish):
    spool = material.fill_spool(bench.folder / "spool", count, events)
    names = sorted(os.listdir(spool))
    with GnuPG() as gpg, bench.sftp() as remote:
        key = gpg.new_pair("consumer", algorithm)
        public = bench.folder / "consumer.asc"
        public.write_bytes(gpg.public(key))

        def require_delivered(folder):
            found = sorted(path.name for path in folder.glob("mef_*"))
            require(found == [f"{name}.gpg" for name in names], f"{folder} lacks MEFs, or has others")
            for name in names[:: max(count // _CHECKED, 1)]:
                content, _ = gpg.decrypt((folder / f"{name}.gpg").read_bytes())
                require(content == (spool / name).read_bytes(), f"{name} differs from the spool's")

        def ours():
            folder = bench.fresh()
            target = {**remote.target(folder), "encrypt_to": [public]}
            run = publish(bench.config(spool={"path": spool}, targets={"t": target}), count, events)
            require_delivered(folder)
            return run

        def peer():
            # gpg writes beside its input, so it gets a spool of its own.
            work, folder = bench.fresh(), bench.fresh()
            for name in names:
                os.link(spool / name, work / name)
            listing = work / "names"
            listing.write_text("".join(f"{name}\n" for name in names))
            # One process for all files, with no compression: gpg at its fastest.
            command = gpg.command("--recipient", key, "-z", 0, "--multifile", "--encrypt")
            first = measure(command, stdin=listing, cwd=work)
            second = remote.rsync(
                "--fsync", "--include=*.gpg", "--exclude=*", f"{work}/", f"127.0.0.1:{folder}/"
            )
            require_delivered(folder)
            return Run(first.seconds + second.seconds, first.cpu + second.cpu)

        yield ours, peer
