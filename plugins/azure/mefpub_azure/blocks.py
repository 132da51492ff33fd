"""A staged copy is one uncommitted block under the final name. Its token is the block's id."""

import os
import re
from base64 import b64encode

from mefpub.backend import NotFoundError, TransientError, Upload
from mefpub_azure.container import Container

# No file gets this name. Each witness has a blob of its own, which may be deleted and expires by itself.
_WITNESS = "-witness"


class Blocks:
    def __init__(self, container: Container) -> None:
        self._container = container

    def stage(self, key: str, upload: Upload) -> str:
        # All ids of one blob must be equally long, and those that adlfs leaves have 36 characters.
        token = os.urandom(18).hex()
        self._put_block(f"{key}-{token}" if key.endswith(_WITNESS) else key, token, upload)
        return token

    def commit(self, key: str, token: str, headers: dict[str, str]) -> None:
        try:
            if _discarded(token) in self._container.uncommitted_blocks(key):
                raise NotFoundError("its block was discarded")
        except TransientError as error:
            error.refused = True
            raise
        # The SDK's `commit_block_list` would ask for the `Latest` block, which may be a committed one.
        body = b"<BlockList><Uncommitted>%s</Uncommitted></BlockList>" % b64encode(token.encode())
        self._container.put(key, {"comp": "blocklist"}, headers, Upload(key, body, len(body), ""))

    def discard(self, key: str, token: str) -> None:
        """A block has no abort, and deleting its blob could delete a MEF. So a second block marks it."""
        if key.endswith(_WITNESS):
            self._container.delete(f"{key}-{token}")
        elif token in self.tokens(key):
            self._put_block(key, _discarded(token), Upload(key, b"-", 1, ""))

    def tokens(self, key: str) -> list[str]:
        if key.endswith(_WITNESS):
            pages = self._container.pages(f"{key}-", include=["uncommittedblobs"])
            return [blob.name.rpartition("-")[2] for page in pages for blob in page]
        ids = self._container.uncommitted_blocks(key)
        return [each for each in ids if re.fullmatch("[0-9a-f]{36}", each) and _discarded(each) not in ids]

    def _put_block(self, key: str, block: str, upload: Upload) -> None:
        self._container.put(key, {"comp": "block", "blockid": b64encode(block.encode()).decode()}, {}, upload)


def _discarded(token: str) -> str:
    return f"-{token[1:]}"
