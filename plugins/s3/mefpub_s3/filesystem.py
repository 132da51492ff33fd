"""Makes a target's s3fs filesystem, and reads from any such filesystem who we are and whom we trust."""

import functools
import os
import ssl
import tempfile
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import botocore.exceptions as boto
from aiobotocore.credentials import AioCredentials
from aiobotocore.session import AioSession
from botocore.loaders import create_loader
from botocore.utils import parse_timestamp
from fsspec.asyn import sync
from s3fs import S3FileSystem

from mefpub.backend import ConfigError, PermanentError, TransientError
from mefpub_s3.options import S3Options, check_endpoint, is_one_word

# Each connection has a new session, to read the credentials anew. They share the description of the API.
_loader = functools.cache(create_loader)


def open_filesystem(options: S3Options, region: str | None, timeout: float) -> S3FileSystem:
    """One that neither caches nor retries."""
    config: dict[str, Any] = {
        "connect_timeout": timeout,
        "read_timeout": timeout,
        "retries": {"total_max_attempts": 1},
        "max_pool_connections": options.concurrency,
        # Some stores keep the framing of botocore's default checksums as part of the object.
        "request_checksum_calculation": "when_required",
        "response_checksum_validation": "when_required",
    }
    if options.addressing_style:
        config["s3"] = {"addressing_style": options.addressing_style}
    try:
        session = AioSession(profile=options.profile)
        session.register_component("data_loader", _loader(session.get_config_variable("data_path")))
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
        if options.access_key_id:
            session.set_credentials(options.access_key_id, options.secret_access_key, options.session_token)
        filesystem = S3FileSystem(
            session=session,
            anon=options.anonymous,
            endpoint_url=options.endpoint_url,
            requester_pays=options.requester_pays,
            client_kwargs={
                "region_name": region or os.environ.get("AWS_REGION") or None,
                "verify": ca_bundle(options, session),
            },
            config_kwargs=config,
            s3_additional_kwargs=options.object_settings(""),
            skip_instance_cache=True,
            use_listings_cache=False,
        )
        # s3fs counts attempts under this name.
        filesystem.retries = 1
        if type(keys := credentials(filesystem)) is AioCredentials:
            _trim(keys)
        check_endpoint(filesystem.s3.meta.endpoint_url)
    except (boto.CredentialRetrievalError, boto.MetadataRetrievalError) as error:
        raise TransientError(f"cannot get AWS credentials: {error}", refused=True) from error
    except (boto.BotoCoreError, ValueError) as error:
        raise ConfigError(f"the AWS settings cannot be used: {error}") from None
    return filesystem


def credentials(filesystem: S3FileSystem) -> Any:
    """What the filesystem signs with, or None if it is anonymous."""
    if filesystem.anon:
        return None
    given = filesystem.client_kwargs
    if key := filesystem.key or given.get("aws_access_key_id"):
        secret = filesystem.secret or given.get("aws_secret_access_key")
        return AioCredentials(key, secret, filesystem.token or given.get("aws_session_token"))
    if found := sync(filesystem.loop, filesystem.session.get_credentials):
        return found
    raise PermanentError(
        "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
        "name a profile in the options, or give this machine a role"
    )


def ca_bundle(options: S3Options, session: AioSession) -> str | bool:
    """The file of authorities to trust. True means botocore's, for a slim container that has none."""
    system = ssl.get_default_verify_paths()
    chosen = options.ca_bundle or session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
    if not (bundle := str(chosen or system.cafile or system.capath or "")):
        return True
    try:
        if os.path.isdir(bundle):
            bundle = _joined(bundle).name
        if chosen:
            ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise ConfigError(f"cannot read the CA bundle {chosen or bundle}: {error.strerror}") from None
    return bundle if os.path.getsize(bundle) else True


@functools.cache
def _joined(folder: str) -> IO[bytes]:
    """A folder of certificates in OpenSSL's layout as one file, since aiobotocore takes no folder."""
    file = tempfile.NamedTemporaryFile(prefix="mefpub-ca-", buffering=0)  # noqa: SIM115 (it lasts until exit)
    file.write(b"\n".join(path.read_bytes() for path in Path(folder).glob("????????.[0-9]") if path.exists()))
    return file


def _trim(keys: Any) -> None:
    # A secret that was mounted from a file often ends in a newline.
    keys.access_key, keys.secret_key = keys.access_key.strip(), keys.secret_key.strip()
    keys.token = keys.token and keys.token.strip()
    if not is_one_word(keys.access_key + (keys.token or "")):
        raise PermanentError("the AWS access key or session token has a space or a character outside ASCII")


def _parse_time(text: Any) -> Any:
    """botocore's own parser would take most of a listing's time."""
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return parse_timestamp(text)
