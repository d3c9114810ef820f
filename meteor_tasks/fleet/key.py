"""The fleet's key, which seals every recipe that is stored in Redis."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
from cryptography.fernet import Fernet, InvalidToken

from meteor_tasks.plugin import Permanent
from meteor_tasks.recipe.settings import state_folder

#: Starts the key file. Users keep that file, so a change needs a migration.
FORMAT = "v1:"
CURE = "set METEOR_TASKS_KEY on every host to what `meteor key` prints on one of them"


class Key:
    def __init__(self, text: str, origin: str) -> None:
        secret = text.strip().removeprefix(FORMAT)
        try:
            self._fernet = Fernet(secret)
        except ValueError:
            raise Permanent(f"{origin} does not hold a key; `meteor key` prints one") from None
        self._secret = secret
        #: Tells keys apart without giving them away.
        self.fingerprint = hashlib.sha256(b"meteor-tasks fingerprint" + secret.encode()).hexdigest()[:8]

    def reveal(self) -> str:
        return FORMAT + self._secret

    def seal(self, place: str, data: Any) -> bytes:
        """It opens only for the same `place`, so that it cannot be copied into another run."""
        return self._fernet.encrypt(orjson.dumps([place, data]))

    def unseal(self, place: str, sealed: bytes) -> Any:
        with suppress(InvalidToken):
            sealed_for, data = orjson.loads(self._fernet.decrypt(sealed))
            if sealed_for == place:
                return data
        raise Permanent("the stored recipe was not sealed with this fleet's key, or has been changed")


def load_key() -> Key:
    """`METEOR_TASKS_KEY`, else the key file, which is made on first use."""
    if text := os.environ.get("METEOR_TASKS_KEY"):
        return Key(text, "METEOR_TASKS_KEY")
    path = state_folder() / "key"
    try:
        if not path.exists():
            _create(path)
        return Key(path.read_text(errors="replace"), str(path))
    except OSError as error:
        raise Permanent(f"the key file {path} cannot be used: {error.strerror}; or set METEOR_TASKS_KEY") from None


def _create(path: Path) -> None:
    """Of several processes that start together one wins, and none sees half a key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(FORMAT + Fernet.generate_key().decode(), file=draft, flush=True)
        os.fsync(draft.fileno())
        os.link(draft.name, path)
