"""Progress: a bar on a terminal or in Jupyter, else a line now and then on standard error."""

import shutil
import sys
import threading
import time
from html import escape
from typing import Any, Self

#: Seconds before anything is shown, and between lines where there is no bar.
_DELAY, _LINE_INTERVAL = 1.5, 10.0
#: The least and the most seconds between two drawings of a bar.
_FRAME, _TICK = 0.1, 0.5


class Progress:
    """With `verbose="auto"`, silent unless someone is watching. A bar is removed at the end."""

    def __init__(self, title: str, verbose: bool | str) -> None:
        self._title, self._display = title, _display()
        self._wanted = self._display.live if verbose == "auto" else bool(verbose)
        self._began = time.monotonic()
        self._due = self._began + _DELAY
        self._latest: tuple[float, str, float | None] = 0.0, "", None
        self._lock, self._done = threading.Lock(), threading.Event()
        self._ticker = threading.Thread(target=self._tick, name="dsgp-progress", daemon=True)

    def __enter__(self) -> Self:
        if self._wanted:
            self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._wanted:
            self._done.set()
            self._ticker.join()
            self._display.close()

    def share(self, fraction: float) -> None:
        """Show a task whose pace is steady."""
        elapsed = time.monotonic() - self._began
        self.show(fraction, "", elapsed * (1 - fraction) / fraction if fraction else None)

    def show(self, fraction: float, text: str, seconds_left: float | None) -> None:
        if self._wanted:
            end = None if seconds_left is None else time.monotonic() + seconds_left
            self._latest = fraction, text, end
            self._draw()

    def _tick(self) -> None:
        """Keeps the clock going through a long pass, in which nothing is reported."""
        while not self._done.wait(_TICK):
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            now, (fraction, text, end) = time.monotonic(), self._latest
            if now < self._due:
                return
            self._due = now + (_FRAME if self._display.live else _LINE_INTERVAL)
            spent = f"{_clock(now - self._began)} spent"
            left = f"{_clock(end - now + 1)} left" if end is not None and end > now else ""
            self._display.draw(self._title, fraction, text, spent, left)


class _Lines:
    """For a log."""

    live = False

    def draw(self, title: str, fraction: float, text: str, spent: str, left: str) -> None:
        print(
            f"{title} {fraction:.0%}: {_sentence(text, spent, left)}", file=sys.stderr, flush=True
        )

    def close(self) -> None:
        pass


class _TerminalBar(_Lines):
    live = True
    _bar: Any = None

    def draw(self, title: str, fraction: float, text: str, spent: str, left: str) -> None:
        if self._bar is None:
            from tqdm import tqdm

            # A fit's words take about 72 columns, and the end of the line is what gets cut.
            width = min(max(shutil.get_terminal_size().columns - 74, 5), 30)
            layout = f"{title} {{percentage:3.0f}}% |{{bar:{width}}}| {{desc}}"
            self._bar = tqdm(total=1.0, bar_format=layout, leave=False, dynamic_ncols=True)
        self._bar.n = fraction
        self._bar.set_description_str("; ".join(filter(None, [left or spent, text])))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _NotebookBar(_Lines):
    """Plain HTML that is updated in place, so it needs no widgets."""

    live = True
    _handle: Any = None

    def draw(self, title: str, fraction: float, text: str, spent: str, left: str) -> None:
        words = f"{fraction:.0%} {_sentence(text, spent, left)}"
        bar = f'<progress value="{fraction:.3f}" style="vertical-align:middle"></progress>'
        self._publish(f"{title} {words}", f"{escape(title)} {bar} {escape(words)}")

    def close(self) -> None:
        if self._handle is not None:
            self._publish("", "")

    def _publish(self, text: str, html: str) -> None:
        from IPython.display import display

        content = {"text/plain": text, "text/html": html}
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)


def _display() -> _Lines:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookBar()
    return _TerminalBar() if sys.stderr is not None and sys.stderr.isatty() else _Lines()


def _sentence(text: str, spent: str, left: str) -> str:
    clock = f"{spent}, about {left}" if left else spent
    return f"{text}; {clock}" if text else clock


def _clock(seconds: float) -> str:
    from tqdm import tqdm

    return tqdm.format_interval(seconds)
