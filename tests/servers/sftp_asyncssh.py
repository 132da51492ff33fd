"""asyncssh's SFTP server on a loopback port, in a process of its own."""

import asyncio
import json
import sys
from pathlib import Path

from servers import free_port
from servers.daemon import Daemon
from servers.sftp_keys import Account


class AsyncSsh(Daemon, Account):
    """`with AsyncSsh(folder) as server`. With `rounds`, the only way in is keyboard-interactive.

    Each round is a dict from its questions to their answers.
    """

    user = "mef"

    def __init__(self, home, rounds=None):
        super().__init__(home)
        self.port = free_port()
        self._rounds = rounds

    def environment(self):
        return {"PYTHONPATH": str(Path(__file__).parents[1])}

    def command(self):
        return [sys.executable, "-m", __name__, str(self.port), json.dumps(self._rounds)]


async def _serve(port, rounds):
    import asyncssh

    class Login(asyncssh.SSHServer):
        def public_key_auth_supported(self):
            return True

        def validate_public_key(self, username, key):
            keys = asyncssh.read_public_key_list("authorized_keys")
            return rounds is None and username == AsyncSsh.user and key in keys

        def kbdint_auth_supported(self):
            return rounds is not None

        def get_kbdint_challenge(self, username, lang, submethods):
            self.left = list(rounds)
            return self.challenge()

        def validate_kbdint_response(self, username, responses):
            print("answers:", len(responses), flush=True)
            return list(responses) == list(self.left.pop(0).values()) and self.challenge()

        def challenge(self):
            return ("", "", "", [(question, False) for question in self.left[0]]) if self.left else True

    server = await asyncssh.listen(
        "127.0.0.1",
        port,
        server_factory=Login,
        server_host_keys=["host_key"],
        sftp_factory=True,
        gss_host=None,
    )
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), json.loads(sys.argv[2])))
