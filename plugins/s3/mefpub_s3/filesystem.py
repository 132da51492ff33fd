"""The s3fs filesystem behind `Backend.fs`, for programs that want one. mefpub's own requests bypass it."""

import os
from typing import TYPE_CHECKING, Any

from s3fs import S3FileSystem

from mefpub_s3.options import S3Options

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


def open_filesystem(options: S3Options, timeout: float) -> "AbstractFileSystem":
    client = {
        "region_name": options.region or os.environ.get("AWS_REGION"),
        "verify": options.ca_bundle and str(options.ca_bundle),
    }
    config: dict[str, Any] = {
        "connect_timeout": timeout,
        "read_timeout": timeout,
        "retries": {"total_max_attempts": 1},
        # Some stores keep the framing of botocore's default checksums as part of the object.
        "request_checksum_calculation": "when_required",
        "response_checksum_validation": "when_required",
    }
    if options.addressing_style:
        config["s3"] = {"addressing_style": options.addressing_style}
    filesystem = S3FileSystem(
        anon=options.anonymous,
        endpoint_url=options.endpoint_url,
        key=options.access_key_id,
        secret=options.secret_access_key,
        token=options.session_token,
        profile=options.profile,
        requester_pays=options.requester_pays,
        client_kwargs={name: value for name, value in client.items() if value},
        config_kwargs=config,
        s3_additional_kwargs=options.object_settings(),
        skip_instance_cache=True,
        use_listings_cache=False,
    )
    # s3fs counts attempts under this name.
    filesystem.retries = 1
    return filesystem


def close_filesystem(filesystem: "AbstractFileSystem") -> None:
    if creator := getattr(filesystem, "_s3creator", None):
        filesystem.close_session(filesystem.loop, creator)
