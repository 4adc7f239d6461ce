"""A fixed set of bearer tokens, for a server that has no identity provider."""

from __future__ import annotations

import hmac
import os
import re
from collections.abc import Mapping
from typing import Self

from mcp.server.auth.provider import AccessToken

from vfs_core import ConfigError

TOKENS_VARIABLE = "VFS_MCP_TOKENS"
MIN_TOKEN_LENGTH = 16

_TOKEN = re.compile(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}")
_HOLDER = re.compile(r"[\w.@+-]+(:[\w.@+-]+)?", re.ASCII)


class StaticTokens:
    """A token verifier over `{token: holder}`, where a holder is `tenant` or `tenant:actor`.

    It reports the tenant as `client_id` and the actor as `subject`, and keeps no token.
    """

    def __init__(self, holders: Mapping[str, str]) -> None:
        self._key = os.urandom(32)
        self._holders: dict[bytes, AccessToken] = {}
        for number, (token, holder) in enumerate(holders.items(), 1):
            # Neither is quoted: in a mistyped entry, either may be the secret.
            if not (_TOKEN.fullmatch(token) and _HOLDER.fullmatch(holder)):
                raise ConfigError(
                    f"entry {number} needs a TENANT or TENANT:ACTOR, and a token of at least"
                    f" {MIN_TOKEN_LENGTH} ASCII characters without spaces"
                )
            tenant, _, actor = holder.partition(":")
            self._holders[self._blinded(token)] = AccessToken(
                token="", client_id=tenant, subject=actor or None, scopes=[]
            )

    @classmethod
    def from_environment(cls, variable: str = TOKENS_VARIABLE) -> Self:
        """Read `holder=token` entries, separated by commas or white space."""
        entries = [e.partition("=") for e in os.environ.get(variable, "").replace(",", " ").split()]
        if not entries:
            raise ConfigError(f"HTTP needs bearer tokens: set {variable} to TENANT=TOKEN,...")
        holders = {token: holder for holder, _, token in entries}
        try:
            tokens = cls(holders)
        except ConfigError as error:
            raise ConfigError(f"{variable} takes TENANT=TOKEN,...: {error.reason}") from None
        if len(holders) < len(entries):
            raise ConfigError(f"{variable} holds the same token twice")
        return tokens

    @property
    def tenants(self) -> list[str]:
        return sorted({each.client_id for each in self._holders.values()})

    async def verify_token(self, token: str) -> AccessToken | None:
        return self._holders.get(self._blinded(token))

    def _blinded(self, token: str) -> bytes:
        """Only keyed digests are compared, so timing cannot show how near a guess came."""
        return hmac.digest(self._key, token.encode("utf-8", "surrogatepass"), "sha256")
