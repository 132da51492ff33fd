"""Makes objects visible: one conditional request each, or a look first where the store has no conditions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    CutOffError,
    NotFoundError,
    Staged,
    TransientError,
    Upload,
)
from mefpub_s3 import listing, uploads
from mefpub_s3.bucket import Bucket
from mefpub_s3.errors import ConditionError, UnsupportedError
from mefpub_s3.options import S3Options
from mefpub_s3.uploads import Multipart

CREATE = "if-none-match"
REPLACE = "if-match"

Send = Callable[[Mapping[str, str]], None]


class Writer:
    def __init__(self, bucket: Bucket, options: S3Options) -> None:
        self._bucket = bucket
        self._part_size = options.part_size
        self._begun: dict[str, Multipart] = {}
        self.conditions = {CREATE, REPLACE} if options.conditional_writes else set()
        """The conditions that the store is believed to enforce."""

    def stage(self, key: str, upload: Upload) -> Staged:
        begun = self._begin(key, upload)
        self._begun[begun.id] = begun
        return Staged(upload.name, begun.id, upload)

    def is_staged(self, key: str, token: str) -> bool:
        try:
            uploads.recall(self._bucket, key, token)
        except CutOffError:
            raise
        except NotFoundError:
            return False
        return True

    def discard(self, key: str, token: str) -> None:
        self._begun.pop(token, None)
        uploads.abort(self._bucket, Multipart(key, token))

    def create(self, key: str, file: Staged) -> None:
        try:
            with self._ready(key, file) as send:
                self._send_if(send, key, CREATE, None)
        except ConditionError:
            raise AlreadyExistsError("the name is taken") from None

    def replace(self, key: str, file: Staged, version: str | None) -> None:
        try:
            with self._ready(key, file) as send:
                if version is None:
                    send({})
                else:
                    self._send_if(send, key, REPLACE, version)
        except (ConditionError, NotFoundError):
            raise ChangedError("it was changed or removed since it was read") from None

    def _send_if(self, send: Send, key: str, condition: str, version: str | None) -> None:
        if condition in self.conditions:
            try:
                return send({condition: version or "*"})
            except UnsupportedError:
                pass
        with _before_the_commit():
            entry = listing.find(self._bucket, key)
        if (entry and entry.etag.strip('"')) != (version and version.strip('"')):
            raise ConditionError("the condition does not hold")
        send({})
        # Only now is it clear that a 501 was about the condition and not, say, about encryption.
        self.conditions.discard(condition)

    @contextmanager
    def _ready(self, key: str, file: Staged) -> Iterator[Send]:
        """Do all but the one request that shows the object, and give the function that sends it."""
        bucket, upload = self._bucket, file.upload
        if file.token is not None:
            with _before_the_commit():
                staged = self._begun.pop(file.token, None) or uploads.recall(bucket, key, file.token)
            yield lambda condition: uploads.complete(bucket, staged, condition)
            return
        assert upload is not None
        if upload.size <= self._part_size:
            yield lambda condition: uploads.put(bucket, key, upload, condition)
            return
        with _before_the_commit():
            begun = self._begin(key, upload)
        try:
            yield lambda condition: uploads.complete(bucket, begun, condition)
        except Exception:
            uploads.abandon(bucket, begun)
            raise

    def _begin(self, key: str, upload: Upload) -> Multipart:
        try:
            return uploads.begin(self._bucket, key, upload, self._part_size)
        except NotFoundError as error:
            raise TransientError("the upload was aborted by somebody else", refused=True) from error


@contextmanager
def _before_the_commit() -> Iterator[None]:
    """However these requests fail, nothing has become visible."""
    try:
        yield
    except TransientError as error:
        raise type(error)(str(error), refused=True) from error
