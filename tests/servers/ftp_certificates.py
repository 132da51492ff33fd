"""A private CA, made as its owners commonly do: by a plain `openssl req -x509`, with no key usage."""

import subprocess

from servers import require_program

_NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")


class Certificates:
    """`ca` has signed `certificate`, which is for `name`. `key` is that certificate's."""

    def __init__(self, folder, name="IP:127.0.0.1"):
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.certificate, self.key = (folder / file for file in ("ca.pem", "ftp.pem", "ftp.key"))
        (folder / "extensions").write_text(f"subjectAltName = {name}\n")
        signer = ("-CA", "ca.pem", "-CAkey", "ca.key", "-CAcreateserial", "-extfile", "extensions")
        for arguments in (
            ("req", "-x509", *_NEW_KEY, "-subj", "/CN=Test CA", "-keyout", "ca.key", "-out", "ca.pem"),
            ("req", *_NEW_KEY, "-subj", "/CN=Test server", "-keyout", "ftp.key", "-out", "ftp.csr"),
            ("x509", "-req", "-in", "ftp.csr", *signer, "-out", "ftp.pem"),
        ):
            command = [require_program("openssl", "Debian's openssl"), *arguments]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
