from functools import lru_cache
from urllib.parse import urljoin, urlsplit


def is_whole_url(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


@lru_cache(256)
def origin_of(url: str, base: str = "") -> tuple[str, str, str]:
    """Scheme, host and port. The host is empty if the URL is malformed."""
    try:
        pieces = urlsplit(urljoin(base, url))
        return pieces.scheme, pieces.hostname or "", str(pieces.port or (443 if pieces.scheme == "https" else 80))
    except ValueError:
        return "", "", "0"
