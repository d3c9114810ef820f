"""Our own connection to the fleet's Redis, and what its errors mean."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from meteor_tasks.pipeline import logs
from meteor_tasks.plugin import Permanent, SecretUrl
from meteor_tasks.plugin.secrets import Masker

T = TypeVar("T")
log = logging.getLogger(__name__)

DEFAULT_URL = "redis://localhost:6379/0"
#: Every key of ours, Celery's too, starts with this.
PREFIX = "meteor-tasks:"

# At `maxmemory` Redis refuses a script only until its first write, and a DEL is always allowed. The few bytes
# that keep leases alive and let a run end go this way, so a full Redis is never taken for dead workers.
_EVEN_WHEN_FULL = f"redis.call('DEL', '{PREFIX}nothing')\n"
_FULL_FOR = """
local now, since = redis.call('TIME')[1], redis.call('GET', KEYS[1])
local is_full = redis.pcall('SET', KEYS[1], now).err
redis.call('DEL', KEYS[1])
if not is_full then return 0 end
redis.call('SET', KEYS[1], since or now, 'EX', 10)
return now - (since or now)
"""


class BrokerError(Permanent):
    """Redis cannot be used, and waiting has not helped."""


def configured_url(flag: str | None = None) -> str | None:
    return flag or os.environ.get("CELERY_BROKER_URL") or None


class Broker:
    def __init__(self, url: str, patience: float = 0) -> None:
        self.url = url
        #: Seconds for which `call` waits out an outage.
        self.patience = patience
        self.label = repr(SecretUrl(url))
        self._mask = Masker(SecretUrl(url).hidden())
        logs.hide(self._mask)
        self._scripts: dict[str, Any] = {}
        # Celery's spellings, which redis-py lacks.
        url = re.sub(r"(?<=ssl_cert_reqs=)CERT_([A-Z]+)", lambda name: name[1].lower(), url)
        url = re.sub(r"^redis\+socket://(.*)", lambda rest: "unix://" + rest[1].replace("virtual_host=", "db="), url)
        try:
            self.redis: Any = redis.Redis.from_url(
                url, socket_connect_timeout=3, socket_timeout=6, retry=Retry(NoBackoff(), 0), protocol=2
            )
        except ValueError:
            raise BrokerError("the broker must be a URL such as redis://host:6379/0 or rediss://host:6380/0") from None

    def call(self, action: Callable[[Any], T], patience: float | None = None) -> T:
        """`action` gets the client, and must be safe to repeat: its reply may be lost after it took effect."""
        patience = self.patience if patience is None else patience
        first_failure, pause = None, 0.05
        while True:
            try:
                return action(self.redis)
            except redis.RedisError as error:
                problem = self._mask(f"Redis at {self.label} cannot be used: {error}")
                if not _may_pass(error) or not patience:
                    raise BrokerError(problem) from None
            if first_failure is None:
                first_failure = time.monotonic()
            elif time.monotonic() - first_failure > patience:
                raise BrokerError(f"{problem} (gave up after {patience:g} s)")
            elif 0.5 < pause < 1:
                log.warning("%s; waiting for it", problem)
            time.sleep(pause)
            pause = min(1, pause * 2)

    def full_for(self) -> float:
        """Seconds for which each of these calls, from any process, has found Redis at its `maxmemory`."""
        return float(self.script(_FULL_FOR, [f"{PREFIX}full-since"], patience=0))

    def script(self, lua: str, keys: list[str], *arguments: Any, patience: float | None = None) -> Any:
        if lua not in self._scripts:
            self._scripts[lua] = self.redis.register_script(lua)
        return self.call(lambda _: self._scripts[lua](keys, arguments), patience)

    def vital(self, lua: str, keys: list[str], *arguments: Any, patience: float | None = None) -> Any:
        """A script that may write even when Redis is full."""
        return self.script(_EVEN_WHEN_FULL + lua, keys, *arguments, patience=patience)


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """For the body of a thread's loop, which must go on whatever happens. Others report an outage."""
    try:
        yield
    except BrokerError as error:
        log.debug("%s: %s", what, error)
    except Exception:
        log.exception("%s failed", what)


def seconds(redis_time: Any) -> float:
    """From the reply to TIME. Leases are timed by Redis, so that the hosts' clocks need not agree."""
    return int(redis_time[0]) + int(redis_time[1]) / 1e6


def _may_pass(error: redis.RedisError) -> bool:
    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return False
    passing = (
        exceptions.ConnectionError | exceptions.TimeoutError | exceptions.OutOfMemoryError | exceptions.ReadOnlyError
    )
    return isinstance(error, passing) or bool(re.search(r"\b(OOM|MISCONF|BUSY|LOADING|READONLY)\b", str(error)))
