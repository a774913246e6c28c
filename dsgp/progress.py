"""Progress on standard error: a bar on a terminal or in Jupyter, else a line now and then."""

import sys
import time
from typing import Any, Self

#: Seconds before anything is shown, and between lines where there is no bar.
_DELAY, _LINE_INTERVAL = 1.5, 10.0


class Progress:
    """With `verbose="auto"`, silent unless someone is watching."""

    def __init__(self, title: str, verbose: bool | str) -> None:
        self._title = title
        self._live = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._wanted = self._live if verbose == "auto" else bool(verbose)
        self._began = time.monotonic()
        self._due = self._began + _DELAY
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def share(self, fraction: float) -> None:
        """Show a task whose pace is steady."""
        elapsed = time.monotonic() - self._began
        self.show(fraction, "", elapsed * (1 - fraction) / fraction if fraction else None)

    def show(self, fraction: float, text: str, seconds_left: float | None) -> None:
        now = time.monotonic()
        if not self._wanted or now < self._due:
            return
        from tqdm.auto import tqdm

        clock = f"{tqdm.format_interval(now - self._began)} spent"
        if seconds_left is not None:
            clock += f", about {tqdm.format_interval(seconds_left)} left"
        text = f"{text}; {clock}" if text else clock
        self._due = now + (0.1 if self._live else _LINE_INTERVAL)
        if not self._live:
            print(f"{self._title} {fraction:.0%}: {text}", file=sys.stderr, flush=True)
            return
        if self._bar is None:
            layout = self._title + " {percentage:3.0f}% {bar} {desc}"
            self._bar = tqdm(total=1.0, bar_format=layout, leave=False, dynamic_ncols=True)
        self._bar.n = fraction
        self._bar.set_description_str(text)
