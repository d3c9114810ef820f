"""Values that must not be shown, and the masking of any text that might hold one."""

import base64
import json
import re
import threading
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "***"

# Tells what may change without making another source or destination, and what to mask beyond the secret fields.
CREDENTIAL_NAME = re.compile(r"auth|token|key|secret|passw|pwd|cookie|session|credential|^sig|^code$", re.I)

# A header or query value shorter than this is a setting such as `1` or `true`, unless its name says otherwise.
_SHORTEST_TOKEN = 6

_REST = r"(?:\?(?P<query>[^#]*))?(?:#.*)?"
# As RFC 3986 reads a URL.
_STRICT = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*://)(?:(?P<user>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    rf"(?P<host>(?:[^/?#@:]*|\[[^]]*\])(?::\d*)?)(?P<path>/[^?#]*)?{_REST}",
    re.I | re.S,
)
# As Go's drivers read a DSN, which needs no scheme and does not escape the password: hence the last `@`.
_LOOSE = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*://)?(?:(?P<user>[^:/?]*?)(?::(?P<password>.*))?@)?"
    rf"(?P<host>[^/?#@(]*(?:\([^)]*\))?)(?P<path>[^?#]*){_REST}",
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
        # An `@` late in the text may end a password or stand in a query. Either reading's secrets are secret.
        matches = filter(None, (_STRICT.fullmatch(text), _LOOSE.fullmatch(text)))
        self._readings = [match.groupdict("") for match in matches]

    def hidden(self) -> Iterator[str]:
        for pieces in self._readings:
            user, password, path = pieces["user"], pieces["password"], pieces["path"]
            yield from (password, unquote(password))
            if user or password:
                yield base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
            for name, value in _parameters(pieces):
                if _may_be_secret(name, value or name):
                    yield from (value or name, unquote_plus(value))
            if pieces["scheme"].lower().startswith("http"):
                if not password:
                    yield user
                # The path of a webhook is its credential.
                yield from (piece for piece in (path, *path.split("/")) if len(piece) >= 2 * _SHORTEST_TOKEN)

    def identity(self) -> str:
        pieces = self._readings[0]
        query = "&".join(f"{name}={value}" for name, value in _parameters(pieces) if not CREDENTIAL_NAME.search(name))
        return f"{pieces['scheme']}{pieces['host']}{pieces['path'].rstrip('/')}?{query}"

    def __repr__(self) -> str:
        pieces = self._readings[0]
        is_plain = pieces["scheme"].lower().startswith("http") or pieces["host"] == self._readings[-1]["host"]
        # Such as `host=db password=x`, which is no URL at all.
        is_host = not re.search(r"[\s=;]", pieces["host"])
        return pieces["scheme"] + (pieces["host"] if is_plain and is_host else MASK)


class Masker:
    """Knows one recipe's secrets, in each spelling that a driver or a server may echo."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._spellings: frozenset[str] = frozenset()
        self._compiled: tuple[frozenset[str], re.Pattern[str]] | None = None
        self._adding = threading.Lock()
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        with self._adding:
            self._spellings |= {spelling for secret in secrets if secret.strip() for spelling in _spellings(secret)}

    def __call__(self, text: str) -> str:
        if spellings := self._spellings:
            # Kept with what it was made from, so that it cannot miss a secret that another thread has just added.
            if not (compiled := self._compiled) or compiled[0] is not spellings:
                compiled = self._compiled = (spellings, _any_of(spellings))
            text = compiled[1].sub(MASK, text)
        return _USERINFO.sub(rf"\1{MASK}@", text)


def _parameters(pieces: dict[str, str]) -> list[tuple[str, str]]:
    return [pair.partition("=")[::2] for pair in pieces["query"].split("&") if pair]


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
