"""A progress bar on standard error, shown only for work that takes longer than `PROGRESS_DELAY_SECONDS`."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PROGRESS_DELAY_SECONDS = 0.7
_progress_lock = threading.Lock()


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the completed part of `total`.

    The bar is shown only in a terminal or a notebook, and only for the outermost call.
    """
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not is_interactive or not _progress_lock.acquire(blocking=False):
        yield lambda completed: None
        return
    from rich.console import Console
    from rich.progress import Progress

    progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task_id = progress.add_task(description, total=total)
    start_timer = threading.Timer(PROGRESS_DELAY_SECONDS, progress.start)
    start_timer.start()
    try:
        yield lambda completed: progress.update(task_id, completed=completed)
    finally:
        start_timer.cancel()
        start_timer.join()
        if progress.live.is_started:
            progress.stop()
        _progress_lock.release()
