"""Celery's settings. Flower shows them, so none may hold a secret."""

import ssl
from typing import Any

from celery import Celery
from kombu.transport.redis import Channel

from meteor_tasks.fleet.broker import DEFAULT_URL
from meteor_tasks.fleet.messages import DEFAULT_QUEUE, KOMBU_PREFIX, PRIORITIES


class _App(Celery):
    def _connection(self, url: str, *args: Any, **options: Any) -> Any:
        # Left to itself, kombu does not check the certificate of a rediss:// server.
        if url.startswith("rediss://") and not options.get("ssl"):
            options["ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
        return super()._connection(url, *args, **options)  # type: ignore[misc]


def make_app(url: str | None = None) -> Celery:
    """Without `url`, Celery's own `--broker` and `CELERY_BROKER_URL` decide."""
    app = _App("meteor_tasks", set_as_current=url is None)
    app.conf.update(
        broker_url=DEFAULT_URL,
        broker_read_url=url,
        broker_write_url=url,
        task_default_queue=DEFAULT_QUEUE,
        task_serializer="json",
        accept_content=["json"],
        task_ignore_result=True,
        # The ledger sends lost work again, so a message is acknowledged when its task starts.
        task_acks_late=False,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        # A prefetched message would wait behind an extract that may take hours.
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
        broker_channel_error_retry=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "global_keyprefix": KOMBU_PREFIX,
            "priority_steps": list(PRIORITIES),
            "sep": ":",
            # Only retries that wait for their countdown stay unacknowledged.
            "visibility_timeout": 120,
            "max_retries": 1,
            "interval_start": 0,
            "socket_timeout": 10,
            "socket_connect_timeout": 3,
            "socket_keepalive": True,
            # A worker whose link was cut would otherwise wait for ever on a connection that Redis has dropped.
            "health_check_interval": 5,
        },
        beat_scheduler="meteor_tasks.fleet.beat:RecipeScheduler",
    )
    return app


def mend_kombu() -> None:
    """In kombu 5.7 a channel that has lost its connection cannot rebuild its pool, and the worker exits."""
    original = Channel._connparams  # type: ignore[attr-defined]

    def remembering(channel: Any, asynchronous: bool = False) -> Any:
        known = channel.__dict__.setdefault("_known_connparams", {})
        if asynchronous not in known or (channel.connection and channel.connection.client):
            known[asynchronous] = original(channel, asynchronous)
        return dict(known[asynchronous])

    Channel._connparams = remembering  # type: ignore[attr-defined]
