"""What was understood of a table when it became a corpus."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reading:
    """How a table was read. `dataclasses.asdict` makes it ready for JSON, and `Reading(**table)` rebuilds it.

    Attributes:
        columns: The table's name for each of our columns that it has, as in `{"text": "Review"}`.
        labels: Each label value, in plain lower case, with 1 for deceptive and 0 for truthful.
        label_counts: How many rows of the whole table have each of those values.
        encoding: The encoding of a text file, and None for any other source.
    """

    columns: dict[str, str] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    label_counts: dict[str, int] = field(default_factory=dict)
    encoding: str | None = None
