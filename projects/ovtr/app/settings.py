"""The values of the page's form."""

from typing import Annotated

import msgspec

from ovtr.analytics.analysis import CountSettings
from ovtr.analytics.regions import parse_regions

# The page's label of each field that affects the tracks, and of each that affects only the counts.
TRACK_FIELDS = dict(
    texts="Words", score_thr="Threshold", masks="Masks", reid="Re-identify",
    max_objects="Max objects", boxes="Boxes",
)  # fmt: skip
COUNT_FIELDS = dict(lines="Lines", zones="Zones", every="Interval")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Options of `ovtr track` and `ovtr count`. `boxes`, `lines` and `zones` have one per row."""

    texts: str = ""
    score_thr: float | None = None  # None for the model's default
    masks: bool = False
    reid: bool = False
    max_objects: int | None = None
    boxes: str = ""
    lines: str = ""
    zones: str = ""
    every: float | None = None
    frame_index: Annotated[int, msgspec.Meta(ge=0)] = 0  # of the preview

    def parse_count_settings(self) -> CountSettings:
        return CountSettings(
            parse_regions(split_rows(self.lines), split_rows(self.zones)), self.every
        )

    def list_changed_labels(self, other: "Settings", labels: dict[str, str]) -> list[str]:
        """Return the `labels` of the fields that differ in `other` by more than whitespace."""
        return [
            label
            for field, label in labels.items()
            if split_rows(str(getattr(self, field))) != split_rows(str(getattr(other, field)))
        ]


def split_rows(text: str) -> list[str]:
    return [row.strip() for row in text.split("\n") if row.strip()]
