"""Telling a URL from a path, and showing it safely."""

import re

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*::)*[A-Za-z][A-Za-z0-9+.-]+://")
# A name with a password, which may hold anything; or over HTTP a token alone. Elsewhere a lone name is a container's.
_USER = re.compile(r"(?<=://)[^/@:]*:(?!\d+([/?]|$)).*@|((?<=http://)|(?<=https://))[^/?]*@")


def is_url(text: object) -> bool:
    return isinstance(text, str) and bool(_URL.match(text))


def without_credentials(text: str) -> str:
    """A URL without its password and its query, which may be a signature. A path stays as it is."""
    return _USER.sub("", text).partition("?")[0] if is_url(text) else text


def with_safe_urls(text: str) -> str:
    return re.sub(r"\w+://[^\s'\"]+", lambda url: without_credentials(url[0]), text)
