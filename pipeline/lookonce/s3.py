"""S3 and servers like it, found and entered by the standard AWS variables and credential chain."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any

from lookonce.errors import UnfinishedError, UsageError

_BUCKET, _NOT_UTF_8 = re.compile(r"[A-Za-z0-9._-]+"), re.compile("[\ud800-\udfff]")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
_CONNECTIONS = 64
_CAUSES = {
    "404": "does not exist",
    "NoSuchKey": "does not exist",
    "NoSuchBucket": "is in a bucket that does not exist",
    "403": "is refused to these AWS credentials",
    "AccessDenied": "is refused to these AWS credentials",
    "InvalidAccessKeyId": "is refused: the server does not know the AWS access key",
    "SignatureDoesNotMatch": "is refused: the AWS secret key is wrong",
}
_PASSING_CODES = ("RequestTimeout", "SlowDown", "ExpiredToken", "IncompleteBody", "BadDigest")
_creation = threading.Lock()


def client() -> Any:
    """The process's one client, which threads may share. Ask for it inside `errors`."""
    with _creation:
        return _client()


@cache
def _client() -> Any:
    import boto3  # slow to import, and most jobs have no bucket
    from botocore.config import Config
    from botocore.session import get_session
    from botocore.utils import parse_timestamp

    def parse_time(value: Any) -> Any:
        """botocore's own parser would take two thirds of a listing's time."""
        is_iso = isinstance(value, str) and _ISO_TIME.fullmatch(value)
        return datetime.fromisoformat(value) if is_iso else parse_timestamp(value)

    session = get_session()
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse_time)
    config = Config(
        retries={"mode": "standard"}, connect_timeout=10, read_timeout=30, max_pool_connections=_CONNECTIONS
    )
    try:
        return boto3.Session(botocore_session=session).client("s3", config=config)
    except ValueError:  # its message holds the address
        raise UsageError(
            "the S3 endpoint or region is not valid: check AWS_ENDPOINT_URL and AWS_DEFAULT_REGION"
        ) from None


def split(url: str) -> tuple[str, str]:
    """The bucket and the key, which is taken literally, as the AWS CLI takes it."""
    bucket, _, key = url.partition("://")[2].partition("/")
    if not _BUCKET.fullmatch(bucket) or _NOT_UTF_8.search(key):
        raise UsageError("an s3:// address is s3://BUCKET/KEY, in UTF-8; credentials go in the AWS variables")
    return bucket, key


@contextmanager
def errors(what: str = "", causes: Mapping[str, str] | None = None) -> Iterator[None]:
    """Turns boto3's errors into a line that starts with `what`: UsageError if trying again would not help.

    `causes` words further error codes.
    """
    from botocore import exceptions
    from urllib3.exceptions import HTTPError

    def line(cause: str) -> str:
        return f"{what} {cause}".lstrip()

    try:
        yield
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        passing = status >= 500 or status in (408, 429) or code in _PASSING_CODES
        cause = {**_CAUSES, **(causes or {})}.get(code) or f"was answered with HTTP status {status} ({code})"
        raise (UnfinishedError if passing else UsageError)(line(cause)) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        cause = "needs AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        raise UsageError(line(cause)) from None
    except exceptions.SSLError:
        raise UnfinishedError(line("failed TLS: if the server has its own authority, set AWS_CA_BUNDLE")) from None
    except (exceptions.ProfileNotFound, exceptions.ConfigParseError, exceptions.ParamValidationError) as error:
        raise UsageError(line(f"cannot be used: check it and the AWS settings ({type(error).__name__})")) from None
    except (exceptions.BotoCoreError, HTTPError) as error:
        raise UnfinishedError(line(f"cannot be reached ({type(error).__name__})")) from None
