"""Notices when this process has stood still, as after Ctrl-Z, so that no time limit counts that time."""

import threading
import time

_BEAT = 0.25
# A longer gap between two beats is a stall.
_LONGEST_GAP = 1.0


class _StallCounter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._last = self._stalled = 0.0

    def stalled_seconds(self) -> float:
        """In all, since the first call. Whichever thread wakes first after a stall counts it."""
        with self._lock:
            now = time.monotonic()
            if not (self._thread and self._thread.is_alive()):  # a forked process has lost it
                self._thread = threading.Thread(target=self._beat, name="stalls", daemon=True)
                self._thread.start()
            elif now - self._last > _LONGEST_GAP:
                self._stalled += now - self._last
            self._last = now
            return self._stalled

    def _beat(self) -> None:
        while True:
            time.sleep(_BEAT)
            self.stalled_seconds()


stalled_seconds = _StallCounter().stalled_seconds


def awake() -> float:
    """The monotonic clock, less the stalls."""
    stalled = stalled_seconds()
    return time.monotonic() - stalled
