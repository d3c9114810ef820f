"""The connector's arguments, and what its errors mean for the run."""

import math
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from meteor_tasks.extractors.snowflake import dsn
from meteor_tasks.plugin import ConfigError, Context, Permanent, PluginError, Transient, read_text
from meteor_tasks.plugin.tables import Denied, TooMuch

#: The connector's own wait for one reply. Snowflake holds a request for up to 45 s while its query runs.
_SOCKET_SECONDS = 60
_NO_WAREHOUSE = 606
# Cancelled, timed out, and an expired session.
_TRANSIENT = {604, 630, 390111, 390112, 390114}
# Not there or not authorized, too few privileges, a share that was withdrawn, and a feature that the edition lacks.
_DENIED = {2003, 2043, 3001, 3030, 2}
# From the information schema, and from SHOW.
_TOO_MUCH = {90030, 90153}
# As versions 4 and 5 of the connector put it. Neither has one class or code for these.
_NO_ANSWER = re.compile(r"HTTP (408|429|5\d\d)|HTTP request failed after retries")


def options(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "application": "meteor_tasks",
        "login_timeout": math.ceil(config["connect_timeout"]),
        "network_timeout": math.ceil(config["timeout"]),
        "socket_timeout": min(_SOCKET_SECONDS, math.ceil(max(config["timeout"], config["connect_timeout"]))),
        # Else version 4 probes the metadata addresses of three clouds, and reports which packages are loaded.
        "platform_detection_timeout_seconds": 0.0,
        "log_imported_packages_in_telemetry": False,
        # Else version 5 prints a warning.
        "enable_server_session_keep_alive_auto_detection": False,
        **dsn.parse(config["connection_url"]),
    }


def timeouts(config: Mapping[str, Any]) -> tuple[float, float]:
    """The connector cannot be interrupted, so its own timeouts end each call. It checks them between requests."""
    given = options(config)
    return given["login_timeout"] + given["socket_timeout"], given["network_timeout"] + given["socket_timeout"]


def connect(ctx: Context, config: Mapping[str, Any]) -> object:
    # Else version 5 asks the clouds' metadata addresses at each login, for its telemetry, and no argument stops it.
    # A login by workload identity makes its own request, which this leaves alone.
    os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    import snowflake.connector

    arguments = options(config)
    # With the account's setting on, `"sales"` would mean SALES.
    arguments["session_parameters"]["QUOTED_IDENTIFIERS_IGNORE_CASE"] = False
    if "password" in config:
        arguments["password"] = config["password"].reveal()
    if "private_key" in config or "private_key_file" in config:
        arguments["private_key"] = _private_key(config)
    if "token" in config:
        arguments["token"] = config["token"].reveal().strip()
    if "token_file" in config:
        arguments["token"] = read_text(config["token_file"], 2**20).strip()
    if "token" in arguments:
        arguments.setdefault("authenticator", "PROGRAMMATIC_ACCESS_TOKEN")
    for secret in ("password", "token", "oauth_client_secret"):
        ctx.hide(arguments.get(secret, ""))
    return snowflake.connector.connect(**arguments)


def _private_key(config: Mapping[str, Any]) -> object:
    pem = config["private_key"].reveal() if "private_key" in config else read_text(config["private_key_file"], 2**20)
    passphrase = config["private_key_passphrase"].reveal() if "private_key_passphrase" in config else ""
    return _loaded(pem, passphrase)


@lru_cache(4)
def _loaded(pem: str, passphrase: str) -> object:
    """Each part logs in, and checking a private key is slow."""
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        return load_pem_private_key(pem.encode(), passphrase.encode() or None)
    except (TypeError, ValueError):
        raise ConfigError("the private key is not in PEM form, or private_key_passphrase does not fit it") from None


def classify(error: Exception) -> PluginError | None:
    from snowflake.connector import errors

    if not isinstance(error, errors.Error):
        if isinstance(error, OSError):
            # A large result is fetched from cloud storage, by a signed URL that the cause would quote.
            raise Transient(f"Snowflake: a result could not be fetched ({type(error).__name__})") from None
        return None
    message = f"Snowflake: {' '.join(str(error).split())}"
    if error.errno == _NO_WAREHOUSE:
        return Permanent("Snowflake has no warehouse to query with: add ?warehouse=NAME to connection_url")
    if error.errno in _DENIED:
        return Denied(message)
    if error.errno in _TOO_MUCH:
        return TooMuch(message)
    is_transient = error.errno in _TRANSIENT or isinstance(error, errors.OperationalError) or _NO_ANSWER.search(message)
    return Transient(message) if is_transient and "certificate" not in message else Permanent(message)
