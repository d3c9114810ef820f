"""Connections to MongoDB, and what their errors mean for the run."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from meteor_tasks.plugin import ConfigError, Permanent, PluginError, Transient

if TYPE_CHECKING:
    from pymongo import MongoClient
    from pymongo.errors import PyMongoError

UNAUTHORIZED = 13
NOT_FOUND = 26
#: Unreachable hosts, elections and shutdowns: the codes that the drivers' specification retries reads on.
PASSING = {6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}


@contextmanager
def connected(config: Mapping[str, Any]) -> Iterator["MongoClient[dict[str, Any]]"]:
    from pymongo.errors import PyMongoError

    try:
        with _client(config) as client:
            yield client
    except PyMongoError as error:
        raise _sorted(error) from error


def _client(config: Mapping[str, Any]) -> "MongoClient[dict[str, Any]]":
    from pymongo import MongoClient
    from pymongo.errors import ConfigurationError

    url = config["connection_url"].reveal()
    defaults = {
        "appName": "meteor-tasks",
        "connectTimeoutMS": config["connect_timeout"] * 1000,
        "serverSelectionTimeoutMS": config["connect_timeout"] * 1000,
        "socketTimeoutMS": (config["timeout"] + config["connect_timeout"]) * 1000,
    }
    # The driver lets arguments win over the URL.
    options: dict[str, Any] = {
        name: value for name, value in defaults.items() if not re.search(f"[?&;]{name}=", url, re.I)
    }
    if "password" in config:
        options["password"] = config["password"].reveal()
    try:
        # A validator or a view may hold a date that Python's cannot.
        return MongoClient(url, datetime_conversion="DATETIME_AUTO", unicode_decode_error_handler="replace", **options)
    except OSError as error:
        raise ConfigError(f"connection_url names a file that cannot be read: {error}") from None
    except (ConfigurationError, ValueError):
        # The driver's message may quote a piece of the password.
        raise ConfigError(
            "connection_url is not valid: check its hosts and options, and percent-encode any @ : / ? % in the password"
        ) from None


def _sorted(error: "PyMongoError") -> PluginError:
    from pymongo.errors import ConfigurationError, ConnectionFailure, OperationFailure

    if isinstance(error, OperationFailure):
        message = f"MongoDB answered: {(error.details or {}).get('errmsg', error)}"
        return Transient(message) if error.code in PASSING else Permanent(message)
    message = f"cannot reach MongoDB: {str(error).partition(', Timeout:')[0]}"
    is_slow_dns = isinstance(error, ConfigurationError) and re.search("lifetime expired|nameservers failed", message)
    is_lost = isinstance(error, ConnectionFailure) and "CERTIFICATE_VERIFY_FAILED" not in message
    return Transient(message) if is_lost or is_slow_dns else Permanent(message)
