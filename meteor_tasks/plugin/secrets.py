"""Values that must not be shown, and the masking of any text that might hold one."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "***"

# Decides only what may change without making another source or destination. Masking does not rely on names.
CREDENTIAL_NAME = re.compile(r"auth|token|key|secret|passw|pwd|cookie|session|credential|^sig|^code$", re.I)

# A header or query value shorter than this is a setting such as `1` or `true`, unless its name says otherwise.
_SHORTEST_TOKEN = 6

# Also fits Go DSNs, which have no scheme and do not escape the password: hence the last `@`.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*://)?(?:(?P<user>[^:/?]*?)(?::(?P<password>.*))?@)?"
    r"(?P<host>[^/?#@(]*(?:\([^)]*\))?)(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.I | re.S,
)
_HTTP_URL = re.compile(
    r"(?P<scheme>https?://)(?:(?P<user>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<host>[^/?#@:]*(?::\d*)?|\[[^]]*\](?::\d*)?)(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.I | re.S,
)
_USERINFO = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")


class SecretText:
    """Text that prints as `***`. It comes out only through `reveal`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def hidden(self) -> Iterator[str]:
        """The pieces to mask, wherever they turn up."""
        yield self._text

    def identity(self) -> str | None:
        """What is left when the credentials are taken out."""
        return None

    def __bool__(self) -> bool:
        return bool(self._text)

    def __repr__(self) -> str:
        return MASK


class SecretHeader(SecretText):
    def __init__(self, name: str, text: str) -> None:
        super().__init__(text)
        self._name = name

    def hidden(self) -> Iterator[str]:
        # The last word too: a server may echo the token without its `Bearer`.
        for piece in (self._text, *self._text.split()[-1:]):
            if _may_be_secret(self._name, piece):
                yield piece

    def identity(self) -> str | None:
        return None if CREDENTIAL_NAME.search(self._name) else self._text


class SecretUrl(SecretText):
    """A URL or DSN. It prints as its scheme and host alone, since a path or query may be a token."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        match = _HTTP_URL.fullmatch(text) or _URL.fullmatch(text)
        self._pieces = match.groupdict("") if match else dict.fromkeys(_URL.groupindex, "")
        self._query = [pair.partition("=")[::2] for pair in self._pieces["query"].split("&") if pair]

    def hidden(self) -> Iterator[str]:
        user, password, path = (self._pieces[name] for name in ("user", "password", "path"))
        yield from (password, unquote(password))
        if user or password:
            yield base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
        for name, value in self._query:
            if _may_be_secret(name, value or name):
                yield from (value or name, unquote_plus(value))
        if self._pieces["scheme"].lower().startswith("http"):
            if not password:
                yield user
            # The path of a webhook is its credential.
            yield from (piece for piece in (path, *path.split("/")) if len(piece) >= 2 * _SHORTEST_TOKEN)

    def identity(self) -> str:
        query = "&".join(f"{name}={value}" for name, value in self._query if not CREDENTIAL_NAME.search(name))
        return f"{self!r}{self._pieces['path'].rstrip('/')}?{query}"

    def __repr__(self) -> str:
        return self._pieces["scheme"] + self._pieces["host"] or MASK


class Masker:
    """Knows one recipe's secrets, in each spelling that a driver or a server may echo."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._spellings: frozenset[str] = frozenset()
        self._pattern: re.Pattern[str] | None = None
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        self._spellings |= {spelling for secret in secrets if secret.strip() for spelling in _spellings(secret)}
        self._pattern = None

    def __call__(self, text: str) -> str:
        if self._spellings:
            pattern = self._pattern = self._pattern or _any_of(self._spellings)
            text = pattern.sub(MASK, text)
        return _USERINFO.sub(rf"\1{MASK}@", text)


def _may_be_secret(name: str, value: str) -> bool:
    return len(value) >= _SHORTEST_TOKEN or bool(CREDENTIAL_NAME.search(name))


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogateescape")
    escaped = (json.dumps(secret)[1:-1], repr(secret)[1:-1], repr(raw)[2:-1])
    return {secret, quote(raw, safe=""), quote(raw), quote_plus(raw), *escaped}


def _any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    # A very short secret is masked as a whole word only, or it would blot out every message.
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(re.escape(s) if len(s) > 3 else rf"(?<!\w){re.escape(s)}(?!\w)" for s in longest_first))
