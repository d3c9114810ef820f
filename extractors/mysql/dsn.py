"""A Go DSN or a URL, read as the options of a connection."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from marshmallow import ValidationError

from meteor_tasks.plugin import Duration, LocalPath, SecretUrl, Url

_SCHEME = re.compile(r"(mysql|mariadb)(\+\w+)?://", re.I)
# Go does not escape the password, so the last `@` before the last `/` ends it.
_DSN = re.compile(
    r"(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?(?:(?P<net>tcp[46]?|unix)(?:\((?P<address>[^)]*)\))?)?"
    r"/(?P<database>[^/?]*)(?:\?(?P<query>.*))?",
    re.S,
)
_FORMS = "must be user:password@tcp(host:3306)/ or mysql://user:password@host:3306/"

# Go's words and MySQL's own, each as MySQL's.
_TLS_MODES = {
    **dict.fromkeys(("false", "0", "disabled"), "disabled"),
    "preferred": "preferred",
    **dict.fromkeys(("skip-verify", "required"), "required"),
    "verify_ca": "verify_ca",
    **dict.fromkeys(("true", "1", "verify_identity"), "verify_identity"),
}
# These shape only how a Go program sees rows, or allow what is always allowed here.
_WITHOUT_EFFECT = {
    *("charset", "collation", "parsetime", "loc", "timetruncate", "columnswithalias", "clientfoundrows"),
    *("interpolateparams", "multistatements", "maxallowedpacket", "checkconnliveness", "rejectreadonly"),
    *("allownativepasswords", "allowcleartextpasswords", "autocommit", "timezone", "sqlmode"),
}


@dataclass
class Target:
    #: Arguments of `pymysql.connect`.
    options: dict[str, Any] = field(repr=False)
    tls: str = "preferred"
    #: `ca`, `cert` and `key`.
    files: dict[str, Path] = field(default_factory=dict)


class Dsn(SecretUrl):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        try:
            self.target = _parse(text)
        except ValueError:
            raise ValidationError(f"{_FORMS}; in the second, percent-encode any / ? # in the password") from None


class DsnField(Url):
    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Dsn:
        return Dsn(super()._deserialize(value, *args, **kwargs).reveal())


def _parse(text: str) -> Target:
    if _SCHEME.match(text):
        url = urlsplit(text)
        if not url.hostname or url.fragment or "@" in url.path + url.query:
            raise ValueError
        login = {"user": unquote(url.username or ""), "password": unquote(url.password or "")}
        target = Target({**login, "host": url.hostname, "port": url.port, "database": unquote(url.path[1:])})
        query = url.query
    elif (dsn := _DSN.fullmatch(text)) and not (dsn["password"] or "").startswith("//"):
        login = {"user": dsn["user"] or "", "password": dsn["password"] or ""}
        target = Target({**login, **_address(dsn["net"], dsn["address"]), "database": unquote(dsn["database"])})
        query = dsn["query"] or ""
    else:
        raise ValueError
    _apply(target, query)
    return target


def _address(net: str | None, address: str | None) -> dict[str, Any]:
    if net == "unix":
        return {"unix_socket": address or "/tmp/mysql.sock"}
    url = urlsplit(f"//{address or ''}")
    return {"host": url.hostname or "127.0.0.1", "port": url.port}


def _apply(target: Target, query: str) -> None:
    mode = None
    for name, value in parse_qsl(query, keep_blank_values=True):
        key = re.sub("[-_]", "", name.lower())
        if key in ("tls", "sslmode"):
            if not (mode := _TLS_MODES.get(value.lower())):
                raise ValidationError(f"{name} must be one of {', '.join(_TLS_MODES)}")
        elif key in ("sslca", "sslcert", "sslkey"):
            target.files[key.removeprefix("ssl")] = LocalPath().deserialize(value)
        elif key in ("timeout", "connecttimeout", "readtimeout", "writetimeout"):
            if value not in ("0", "0s"):
                target.options[f"{key.removesuffix('timeout') or 'connect'}_timeout"] = Duration().deserialize(value)
        elif key == "unixsocket":
            target.options["unix_socket"] = value
        elif key not in _WITHOUT_EFFECT:
            raise ValidationError(f"the option {name} is not supported")
    target.tls = mode or ("verify_identity" if "ca" in target.files else "preferred")
