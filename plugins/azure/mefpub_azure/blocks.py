"""A staged copy is one uncommitted block under the final name. Its token is the block's id."""

import os
import re
from base64 import b64encode
from contextlib import suppress

from mefpub.backend import NotFoundError, ObjectStore, Upload
from mefpub_azure.container import Container

# No file gets this name. Each witness has a blob of its own, which may be deleted and expires by itself.
_WITNESS = "-witness"


class Blocks:
    def __init__(self, container: Container) -> None:
        self._container = container

    def stage(self, key: str, upload: Upload) -> str:
        # All ids of one blob must be equally long, and those that adlfs leaves have 36 characters.
        token = os.urandom(18).hex()
        blob = f"{key}-{token}" if key.endswith(_WITNESS) else key
        self._container.put(upload, "stage_block", blob, token, b"")
        return token

    def commit(self, key: str, token: str, headers: dict[str, str]) -> None:
        with ObjectStore.before_the_commit():
            if _discarded(token) in self._uncommitted(key):
                raise NotFoundError("its block was discarded")
        # The SDK's `commit_block_list` would ask for the `Latest` block, which may be a committed one.
        body = b"<BlockList><Uncommitted>%s</Uncommitted></BlockList>" % b64encode(token.encode())
        self._container.put(Upload(key, body, len(body), ""), "commit_block_list", key, [], headers=headers)

    def discard(self, key: str, token: str) -> None:
        """A block has no abort, and deleting its blob could delete a MEF. So a second block marks it."""
        if key.endswith(_WITNESS):
            self._container.call("delete_blob", f"{key}-{token}")
        elif token in self.tokens(key):
            self._container.put(Upload(key, b"-", 1, ""), "stage_block", key, _discarded(token), b"")

    def tokens(self, key: str) -> list[str]:
        if key.endswith(_WITNESS):
            pages = self._container.pages(f"{key}-", include=["uncommittedblobs"])
            return [blob.name.rpartition("-")[2] for page in pages for blob in page]
        ids = self._uncommitted(key)
        return [each for each in ids if re.fullmatch("[0-9a-f]{36}", each) and _discarded(each) not in ids]

    def _uncommitted(self, key: str) -> list[str]:
        with suppress(NotFoundError):
            return [block.id for block in self._container.call("get_block_list", key, "uncommitted")[1]]
        return []


def _discarded(token: str) -> str:
    return f"-{token[1:]}"
