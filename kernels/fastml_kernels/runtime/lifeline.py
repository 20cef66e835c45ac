"""Ending a worker process with its parent, even one that was killed and could not clean up."""

import os
import threading
from contextlib import suppress
from typing import Any


def exit_when_closed(receiver: Any) -> None:
    """End this process once the other end of a pipe, which only its parent holds, is closed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            receiver.recv()
        os._exit(1)

    threading.Thread(target=watch, name="fastml lifeline", daemon=True).start()
