import threading
from concurrent.futures import Future

import pytest

from confucius.cancellation import Cancellation, Cancelled


def test_a_wait_ends_by_itself_or_when_it_is_cancelled():
    cancellation, done, never = Cancellation(), Future(), Future()
    threading.Timer(0.01, done.set_result, [1]).start()
    assert cancellation.result_of(done) == 1 and not cancellation.wait(0.01)
    threading.Timer(0.01, cancellation.cancel).start()
    with pytest.raises(Cancelled):
        cancellation.result_of(never)
    assert cancellation.wait() and not never.cancelled(), "others may be waiting for it too"
