"""How to read a source, where the data alone cannot say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Options:
    """The arguments of `open_data` that readers need, and two that callers within dsgp set."""

    storage: dict[str, Any] | None = field(default=None, repr=False)
    absent_chunks: str = "check"
    decimal: str | None = None
    date_format: str | None = None
    #: Cells that mean "missing", as text. A reader of text blanks the cells spelt so; those that
    #: are numbers are also blanked in every source, after it is read.
    na_values: tuple[str, ...] = ()
    #: More of them, by the name of the column. `missing_in` gives both.
    column_na_values: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The columns that are read as text with levels, even where they hold numbers.
    categorical: tuple[str, ...] = ()
    #: Results must line up with the input, so a row of empty cells amid the data is a row.
    row_for_row: bool = False
    #: A column that cannot be used is noted among its field's `problems`, not refused.
    lenient: bool = False

    def __post_init__(self) -> None:
        if self.absent_chunks not in ("check", "fill"):
            raise ValueError(f"absent_chunks must be 'check' or 'fill', not {self.absent_chunks!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")

    def missing_in(self, name: str) -> tuple[str, ...]:
        """The cells that mean "missing" in this column."""
        return (*self.na_values, *self.column_na_values.get(name, ()))
