"""URLs among paths, and keeping their secrets out of sight.

A URL travels as a `Path`, which folds ``s3://bucket/key`` into ``s3:/bucket/key``. Any login or
query is first swapped for a tag on the host, so that names keep their endings, ``?`` is no
wildcard, and no code that prints or stores a path can give a secret away.

Only a host that the user has named counts. A path that comes out of a data file stays local.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

# A scheme has two letters or more, unlike a Windows drive.
_SCHEME = r"[A-Za-z][A-Za-z0-9+]+"
# A password may hold a slash, as AWS secrets do. What tells it from a port is that it is no number.
_USER = r"(?:[^/\s]*|[^/\s:\[]*:(?!\d*/)[^@\s]*)@"
_TYPED = re.compile(rf"({_SCHEME}):(//?)({_USER})?([^/?]*)(.*)", re.DOTALL)
# A path may have been made absolute, which puts a folder in front of the URL.
_IN_PATH = re.compile(rf"(?:^|/)({_SCHEME}):(?:/+([^/]*)/?(.*))?$", re.DOTALL)
_TAG = re.compile(r"#[0-9a-f]{12}\b")
_LOGIN = re.compile(rf"\b({_SCHEME}://){_USER}")
_QUERY = re.compile(r"\b(https?://[^\s?'\"]*)\?[^\s'\"]*[^\s'\".,:)]", re.IGNORECASE)
_WEB = ("http", "https")
_ESCAPED_SLASH = "\uf02f"  # A private character, which stands for %2F in a name.


class Secrets(NamedTuple):
    login: str = ""
    query: str = ""


hosts: dict[str, dict[str, Secrets]] = {}
"""For each scheme, the hosts that the user has named."""
aliases: dict[str, str] = {}
"""What messages call a path that users do not know, such as a copy of standard input."""


class Url(NamedTuple):
    scheme: str
    host: str
    """With its tag, if it has one."""
    key: str

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB

    @property
    def has_secrets(self) -> bool:
        return any(hosts[self.scheme][self.host])

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Url:
        return Url(self.scheme, self.host, self.key.rpartition("/")[0])

    def child(self, name: str) -> Url:
        return Url(self.scheme, self.host, f"{self.key}/{name}" if self.key else name)

    def with_secrets(self) -> str:
        """The URL as its server wants it."""
        (login, query), key = hosts[self.scheme][self.host], self.key
        if self.is_web:
            from urllib.parse import quote

            key = quote(key, safe="/:@!$&'()*,;=", errors="surrogateescape")
            key = key.replace(quote(_ESCAPED_SLASH), "%2F")
        return f"{self.scheme}://{login}{_TAG.sub('', self.host)}/{key}{query}"

    def __str__(self) -> str:
        return f"{self.scheme}://{_TAG.sub('', self.host)}/{self.key}".removesuffix("/")


def as_safe_path(text: str) -> str:
    """What the user gave as a path, with any URL in the form that may be put in a `Path`."""
    match = _TYPED.fullmatch(text)
    # A local folder may have a name such as `run:`.
    if match is None or os.path.lexists(f"{match[1]}:"):
        return text
    scheme, slashes, login, host, rest = (group or "" for group in match.groups())
    if slashes == "/" and host in hosts.get(scheme, ()):
        return text  # It has been here before.
    if (scheme := scheme.lower()) == "file":
        return unescaped(rest if slashes == "//" else f"/{host}{rest}")
    key, mark, query = rest, "", ""
    if scheme in _WEB:
        key, mark, query = rest.partition("#")[0].partition("?")
        key = unescaped(key)
    secrets = Secrets(login, mark + query)
    if any(secrets) or not host:
        import hashlib

        host += "#" + hashlib.sha256(os.fsencode("".join(secrets))).hexdigest()[:12]
    hosts.setdefault(scheme, {}).setdefault(host, secrets)
    return f"{scheme}:/{host}{key}"


def unescaped(path: str) -> str:
    """The names in the path of a web address, as their server has them."""
    from urllib.parse import unquote

    return unquote(re.sub("%2[Ff]", _ESCAPED_SLASH, path), errors="surrogateescape")


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path or a URL as the user gave it. A shell leaves ``~`` alone inside quotes."""
    found = Path(as_safe_path(os.fspath(path)))
    return found.expanduser() if found.parts[:1] == ("~",) else found


def url_in(path: str | os.PathLike[str]) -> Url | None:
    """The URL that a path stands for. A scheme by itself, as in ``s3:``, has no host."""
    match = _IN_PATH.search(os.fspath(path)) if hosts else None
    if match is None or match[1] not in hosts or (match[2] and match[2] not in hosts[match[1]]):
        return None
    return Url(match[1], match[2] or "", os.path.normpath(f"/{match[3] or ''}").lstrip("/"))


def shown(text: str) -> str:
    """A path or a message with its URLs as users write them, less their secrets."""
    for path, alias in aliases.items():
        text = text.replace(path, alias)
    if ":/" not in text:
        return text
    for scheme in tuple(hosts):
        text = re.sub(rf"(?<![\w+]){re.escape(scheme)}:/(?!/)", f"{scheme}://", text)
        text = text.replace(_ESCAPED_SLASH, "%2F")
    return _QUERY.sub(r"\1", _LOGIN.sub(r"\1", _TAG.sub("", text) if hosts else text))


def masked(text: str) -> str:
    """Text of the same length, with stars for the secrets of its URLs."""
    for secret in (_QUERY, _LOGIN):
        text = secret.sub(lambda match: match[1].ljust(len(match[0]), "*"), text)
    return text
