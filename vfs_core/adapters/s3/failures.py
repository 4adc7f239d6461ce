"""Translating S3's and botocore's errors into this library's.

Their own messages can hold keys, account names and signed URLs, so only a code is passed on.
"""

from __future__ import annotations

import re

from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

_MEANINGS: tuple[tuple[type[VFSError], str | None, tuple[str, ...]], ...] = (
    (NotFoundError, None, ("NoSuchKey", "NotFound", "404")),
    (ConflictError, None, ("PreconditionFailed", "ConditionalRequestConflict", "412")),
    (ConfigError, "the bucket does not exist", ("NoSuchBucket", "InvalidBucketName")),
    (
        ConfigError,
        "the bucket is in another region",
        ("PermanentRedirect", "AuthorizationHeaderMalformed", "301"),
    ),
    (AccessDeniedError, None, ("AccessDenied", "403", "401")),
    (
        AccessDeniedError,
        "the credentials have expired",
        ("ExpiredToken", "TokenRefreshRequired", "TokenRetrievalError", "SSOTokenLoadError"),
    ),
    (
        AccessDeniedError,
        "the credentials were refused",
        ("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId"),
    ),
    (
        AccessDeniedError,
        "no AWS credentials were found (for a public bucket, pass anonymous=True)",
        ("NoCredentialsError", "CredentialRetrievalError", "UnauthorizedSSOTokenError"),
    ),
    (StorageError, "this machine's clock is too far from S3's", ("RequestTimeTooSkewed",)),
    (StorageError, "the upload was aborted by someone else", ("NoSuchUpload",)),
    (UnsupportedError, "the file is archived: restore it first", ("InvalidObjectState",)),
    (UnsupportedError, "the bucket has ACLs turned off", ("AccessControlListNotSupported",)),
    (UnsupportedError, "the server does not implement this", ("NotImplemented", "501", "405")),
    (
        InvalidPathError,
        "the server cannot store this name",
        ("KeyTooLongError", "XMinioInvalidObjectName", "XMinioInvalidResourceName", "InvalidURI"),
    ),
    (LimitError, "the metadata is over the server's limit", ("MetadataTooLarge",)),
    (
        LimitError,
        "over the server's limit of size or space",
        ("EntityTooLarge", "QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded"),
    ),
)
_BY_CODE = {code: (kind, reason) for kind, reason, codes in _MEANINGS for code in codes}
_TRANSIENT = (
    "SlowDown",
    "InternalError",
    "RequestTimeout",
    "OperationAborted",
    "ServiceUnavailable",
)


def from_code(code: str, status: int, path: str) -> VFSError:
    code = re.sub(r"\W", "", code)[:60]
    # Fall back on the status, except for 404: an unknown code must not mean a missing key.
    if meaning := _BY_CODE.get(code) or (status != 404 and _BY_CODE.get(str(status))):
        error = meaning[0](meaning[1], path=path)
    else:
        retryable = status >= 500 or status == 429 or code in _TRANSIENT
        error = StorageError(f"S3 answered {code or status}", path=path, retryable=retryable)
    error.__dict__["s3_code"] = code
    return error


def code_of(error: VFSError) -> str:
    """Return S3's error code for `error`, or "" if there was none."""
    return str(error.__dict__.get("s3_code", ""))


def translated(error: Exception, path: str) -> VFSError:
    from botocore.exceptions import ClientError, ConnectionError, HTTPClientError
    from botocore.exceptions import IncompleteReadError as CutShort
    from urllib3.exceptions import HTTPError

    if isinstance(error, VFSError):
        return error
    if isinstance(error, ClientError):
        details = error.response.get("Error", {})
        if re.search("BlockPublicAcls", details.get("Message") or "", re.IGNORECASE):
            return UnsupportedError("the account or bucket blocks public ACLs", path=path)
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return from_code(details.get("Code") or "", status, path)
    name = type(error).__name__
    if name in _BY_CODE:
        return from_code(name, 0, path)
    if isinstance(error, ConnectionError | HTTPClientError | CutShort | HTTPError | OSError):
        return StorageError(f"the connection to S3 failed ({name})", path=path, retryable=True)
    return StorageError(f"the request to S3 failed ({name})", path=path)
