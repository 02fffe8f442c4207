"""Getting one verdict, through lost messages, restarts and a busy server."""

import logging
import random
import time
from collections.abc import Callable

from fleettrust.device.link import Link
from fleettrust.device.session import Session
from fleettrust.errors import Unreachable
from fleettrust.protocol.messages import Refused, Verdict

logger = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 16.0
_REPLY_SECONDS = 8.0
_MOST_RESIGNS = 3


def exchange(session: Session, sign: Callable[[], bytes], timeout: float) -> Verdict:
    """Repeat the same request until it is answered, and sign a new one only when the server asks for that."""
    deadline, pause, resigns = time.monotonic() + timeout, _FIRST_PAUSE_SECONDS, 0
    request = sign()
    while True:
        at_least = 0.0
        try:
            return _ask(session, request, min(_REPLY_SECONDS, max(deadline - time.monotonic(), 1.0)))
        except Refused as refused:
            if refused.code in ("expired", "replayed") and resigns < _MOST_RESIGNS:
                request, resigns = sign(), resigns + 1
                continue
            if refused.code != "busy":
                raise
            failure: Exception = refused
            at_least = refused.retry_after or 0.0
        except Unreachable as error:
            failure = error
        # Jitter, so that a fleet that lost its server together does not come back together.
        left = deadline - time.monotonic()
        if at_least >= left:
            raise failure
        wait = min(at_least + random.uniform(0, pause), left)
        logger.info("Trying again in %.1f s. %s", wait, failure)
        time.sleep(wait)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _ask(session: Session, request: bytes, seconds: float) -> Verdict:
    with Link(session.server) as link:
        for payload in link.ask(request, seconds):
            if verdict := session.accept(payload):
                return verdict
    raise Unreachable(
        "The broker took the request, and the invitation's server did not answer",
        "Check that `fleettrust serve` runs, and is the deployment that made the invitation.",
    )
