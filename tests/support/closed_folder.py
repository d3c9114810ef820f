"""A folder that cannot be listed. Permissions do not stop root, who may be running the tests."""

import os


def close_folder(monkeypatch, folder):
    def denying(listing):
        def call(path="."):
            if os.path.normpath(str(path)) == str(folder):
                raise PermissionError(13, "Permission denied", str(folder))
            return listing(path)

        return call

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, denying(getattr(os, name)))
