import time

import pytest


@pytest.fixture(autouse=True)
def local_zone(monkeypatch):
    """UTC, unless a test calls this with another."""

    def change(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    change("UTC")
    yield change
    monkeypatch.undo()
    time.tzset()
