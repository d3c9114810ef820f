"""The one retry policy, for sinks, extractors and the HTTP client."""

import random
from dataclasses import dataclass

LONGEST_BACKOFF = 60
LONGEST_RETRY_AFTER = 3600


@dataclass(frozen=True)
class RetryPolicy:
    max_retries: int
    initial: float

    def delay(self, retries: int, retry_after: float | None = None) -> float | None:
        """Seconds to wait after `retries` retries in a row without progress; None when they are used up."""
        if retries >= self.max_retries:
            return None
        backoff = min(self.initial * 2.0 ** min(retries, 30), max(LONGEST_BACKOFF, self.initial))
        if retry_after:
            # The server knows best. The jitter keeps the batches that it turned away from coming back together.
            return min(retry_after, LONGEST_RETRY_AFTER) + random.uniform(0, backoff / 4)
        return backoff * random.uniform(0.75, 1.25)
