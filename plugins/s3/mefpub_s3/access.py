"""Finds out where the store is and who we are: from the options, the AWS chain or a lent filesystem."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mefpub.backend import ConfigError, PermanentError, TransientError
from mefpub_s3.options import S3Options, check_endpoint, is_one_word
from mefpub_s3.signing import Keys

_DEFAULT_REGION = "us-east-1"
_NO_CREDENTIALS = (
    "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
    "name a profile in the options, or give this machine a role"
)


@dataclass(frozen=True, kw_only=True)
class Access:
    endpoint: str
    region: str
    keys: Callable[[], Keys | None] = field(repr=False)
    """Asked before each request, since a role's keys rotate. None sends requests unsigned."""
    addressing_style: str = "auto"
    verify: str | bool = True
    """A CA bundle, or True for the system's. Only a lent filesystem can turn verifying off."""
    proxies: Mapping[str, str] | None = field(default=None, repr=False)
    """None leaves it to the environment."""
    object_settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    requester_pays: bool = False


def from_options(options: S3Options, region: str | None) -> Access:
    return _from_environment(options, region) or _from_chain(options, region)


def from_filesystem(filesystem: Any, options: S3Options, region: str | None) -> Access:
    """The endpoint, credentials and object settings of an `S3FileSystem` that a program holds."""
    from fsspec.asyn import sync

    client = filesystem.s3
    credentials = None if filesystem.anon else client._get_credentials()
    if credentials is None and not filesystem.anon:
        raise PermanentError(_NO_CREDENTIALS)

    def frozen() -> Any:
        assert credentials is not None
        return sync(filesystem.loop, credentials.get_frozen_credentials)

    own_region = _region_of(client)
    verify = filesystem.client_kwargs.get("verify")
    return Access(
        endpoint=_moved(client.meta.endpoint_url, own_region, region),
        region=region or own_region,
        keys=(lambda: None) if credentials is None else _rotating(credentials, frozen),
        addressing_style=options.addressing_style or _style_of(client),
        verify=_bundle(options, filesystem.session) if verify in (None, True) else verify,
        proxies=client.meta.config.proxies,
        object_settings={**filesystem.s3_additional_kwargs, **options.object_settings()},
        requester_pays=options.requester_pays or bool(filesystem.req_kw),
    )


def _from_environment(options: S3Options, region: str | None) -> Access | None:
    """The answer where botocore would have nothing to add, which saves a third of a second."""
    env = os.environ
    config = os.path.expanduser(os.path.expandvars(env.get("AWS_CONFIG_FILE", "~/.aws/config")))
    if (
        not options.endpoint_url
        or options.profile
        or any(name in env for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CREDENTIAL_EXPIRATION"))
        or (os.path.exists(config) and os.path.getsize(config))
    ):
        return None
    keys = _given_keys(options)
    if keys is None and not options.anonymous:
        if not (env.get("AWS_ACCESS_KEY_ID") and env.get("AWS_SECRET_ACCESS_KEY")):
            return None
        token = env.get("AWS_SECURITY_TOKEN") or env.get("AWS_SESSION_TOKEN")
        keys = _checked(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], token)
    return Access(
        endpoint=options.endpoint_url,
        region=region or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or _DEFAULT_REGION,
        keys=lambda: keys,
        addressing_style=options.addressing_style or "auto",
        verify=_bundle(options, None),
        object_settings=options.object_settings(),
        requester_pays=options.requester_pays,
    )


def _from_chain(options: S3Options, region: str | None) -> Access:
    import botocore.config
    import botocore.exceptions
    import botocore.session

    keys = _given_keys(options)
    try:
        session = botocore.session.Session(profile=options.profile)
        # This client sends nothing. It knows the partitions, FIPS and the endpoints in ~/.aws/config.
        client = session.create_client(
            "s3",
            region_name=region or os.environ.get("AWS_REGION") or None,
            endpoint_url=options.endpoint_url,
            config=botocore.config.Config(signature_version=botocore.UNSIGNED),
        )
        check_endpoint(client.meta.endpoint_url)
        credentials = None if keys or options.anonymous else session.get_credentials()
    except (
        botocore.exceptions.CredentialRetrievalError,
        botocore.exceptions.MetadataRetrievalError,
    ) as error:
        raise _no_keys(error) from error
    except (botocore.exceptions.BotoCoreError, ValueError) as error:
        raise ConfigError(f"the AWS settings cannot be used: {error}") from None
    if credentials is None and not (keys or options.anonymous):
        raise PermanentError(_NO_CREDENTIALS)
    return Access(
        endpoint=client.meta.endpoint_url,
        region=_region_of(client),
        keys=_rotating(credentials, credentials.get_frozen_credentials) if credentials else lambda: keys,
        addressing_style=options.addressing_style or _style_of(client),
        verify=_bundle(options, session),
        object_settings=options.object_settings(),
        requester_pays=options.requester_pays,
    )


def _rotating(credentials: Any, frozen: Callable[[], Any]) -> Callable[[], Keys]:
    known: Keys | None = None

    def keys() -> Keys:
        nonlocal known
        if known is None or (hasattr(credentials, "refresh_needed") and credentials.refresh_needed()):
            try:
                fresh = frozen()
            except Exception as error:
                raise _no_keys(error) from error
            known = _checked(fresh.access_key, fresh.secret_key, fresh.token)
        return known

    return keys


def _no_keys(error: Exception) -> TransientError:
    return TransientError(f"cannot get AWS credentials: {error}", refused=True)


def _given_keys(options: S3Options) -> Keys | None:
    if options.access_key_id and options.secret_access_key:
        return _checked(options.access_key_id, options.secret_access_key, options.session_token)
    return None


def _checked(access_key: str, secret_key: str, token: str | None) -> Keys:
    # A secret that was mounted from a file often ends in a newline.
    keys = Keys(access_key.strip(), secret_key.strip(), token.strip() if token else None)
    if not is_one_word(keys.access_key + (keys.token or "")):
        raise PermanentError("the AWS access key or session token holds a space or a character outside ASCII")
    return keys


def _bundle(options: S3Options, session: Any) -> str | bool:
    configured = session.get_config_variable("ca_bundle") if session else os.environ.get("AWS_CA_BUNDLE")
    return str(options.ca_bundle or configured or os.environ.get("REQUESTS_CA_BUNDLE") or "") or True


def _region_of(client: Any) -> str:
    region = client.meta.region_name
    return _DEFAULT_REGION if region in (None, "aws-global") else str(region)


def _style_of(client: Any) -> str:
    return str((client.meta.config.s3 or {}).get("addressing_style") or "auto")


def _moved(endpoint: str, old: str, new: str | None) -> str:
    """An AWS endpoint in another region. Any other endpoint stays."""
    if new in (None, old):
        return endpoint
    regional = endpoint.replace("//s3.amazonaws.com", f"//s3.{old}.amazonaws.com")
    return regional.replace(f".{old}.amazonaws.", f".{new}.amazonaws.")
