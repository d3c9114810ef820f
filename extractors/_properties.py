from typing import Any


def present(**values: Any) -> dict[str, Any]:
    """The optional properties that have a value: an empty, false or zero one is left out."""
    return {key: value for key, value in values.items() if value}
