"""URLs among paths, and keeping their secrets out of sight.

A URL travels as a `Path`, which folds ``s3://bucket/key`` into ``s3:/bucket/key``. Any password or
query is first swapped for a tag on the host, so that names keep their endings, ``?`` is no
wildcard, and no code that prints or stores a path can give a secret away.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

# A scheme has two letters or more, unlike a Windows drive.
_SCHEME = r"[A-Za-z][A-Za-z0-9+]+"
_TYPED = re.compile(rf"({_SCHEME})://(?:([^/]*)@)?([^/?]*)(.*)", re.DOTALL)
# A path may have been made absolute, which puts a folder in front of the URL.
_IN_PATH = re.compile(rf"(?:^|/)({_SCHEME}):(?:/+([^/]*)/?(.*))?$", re.DOTALL)
_TAG = re.compile(r"#[0-9a-f]{12}\b")
_PASSWORD = re.compile(rf"\b({_SCHEME}:/+)[^/\s:]*:[^/\s]*@")
_QUERY = re.compile(r"\b(https?:/+[^\s?'\"]*)\?[^\s'\"]*[^\s'\".,:)]")
_WEB = ("http", "https")

secrets: dict[str, tuple[str, str]] = {}
"""The login and the query that each tag stands for."""
aliases: dict[str, str] = {}
"""What messages call a path that users do not know, such as a copy of standard input."""
_schemes: set[str] = set()


class Url(NamedTuple):
    scheme: str
    host: str
    """With its tag, if it has one."""
    key: str

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Url:
        return self._replace(key=self.key.rpartition("/")[0])

    def child(self, name: str) -> Url:
        return self._replace(key=f"{self.key}/{name}" if self.key else name)

    def with_secrets(self) -> str:
        """The URL as its server wants it."""
        host, mark, tag = self.host.partition("#")
        login, query = secrets.get(mark + tag, ("", ""))
        return f"{self.scheme}://{login and f'{login}@'}{host}/{self.key}{query}"

    def __str__(self) -> str:
        return f"{self.scheme}://{_TAG.sub('', self.host)}/{self.key}".removesuffix("/")


def as_safe_path(text: str) -> str:
    """A path as it is, and a URL in the form that may be put in a `Path`."""
    match = _TYPED.fullmatch(text)
    if match is None:
        return text
    scheme, login, host, rest = (group or "" for group in match.groups())
    _schemes.add(scheme := scheme.lower())
    if scheme == "file":
        from urllib.parse import unquote

        return unquote(rest)
    key, mark, query = rest.partition("#")[0].partition("?") if scheme in _WEB else (rest, "", "")
    if login or query or not host:
        import hashlib

        tag = "#" + hashlib.sha256(os.fsencode(f"{login}@{query}")).hexdigest()[:12]
        secrets[tag] = login, mark + query
        host += tag
    return f"{scheme}://{host}{key}"


def url_in(path: str | os.PathLike[str]) -> Url | None:
    """The URL that a path stands for. A local folder with a name such as ``run:`` is none."""
    text = os.fspath(path)
    match = _IN_PATH.search(text)
    if match is None or (match[2] is None and match[1] not in _schemes):
        return None
    if os.path.lexists(text[: match.end(1) + 1]):
        return None
    _schemes.add(match[1])
    key = os.path.normpath(f"/{match[3] or ''}").lstrip("/")
    return Url(match[1].lower(), match[2] or "", key)


def shown(text: str) -> str:
    """A path or a message with its URLs as users write them, less their secrets."""
    for path, alias in aliases.items():
        text = text.replace(path, alias)
    if ":/" not in text:
        return text
    for scheme in tuple(_schemes):
        text = re.sub(rf"(?<![\w+]){re.escape(scheme)}:/(?!/)", f"{scheme}://", text)
    return _QUERY.sub(r"\1", _PASSWORD.sub(r"\1", _TAG.sub("", text) if secrets else text))


def holds_secret(text: str) -> bool:
    """Whether text has a URL with a password or a query, in either form."""
    tagged = (any(secrets.get(tag, ())) for tag in _TAG.findall(text))
    return any(tagged) or bool(_PASSWORD.search(text) or _QUERY.search(text))
