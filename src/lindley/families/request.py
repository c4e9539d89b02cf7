"""What the user says about the outcome."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from lindley.checks import one_of
from lindley.families.records import FAMILIES, Family

if TYPE_CHECKING:
    from lindley.noise.request import NoiseRequest

NAMES = ("gaussian", *FAMILIES)


class FamilyRequest(NamedTuple):
    """One of NAMES or None; how often each row occurs; and with arrays, each row's offset."""

    name: str | None = None
    counts: Any = None
    offset: Any = None

    @classmethod
    def of(cls, family: str | None, counts: Any = None, offset: Any = None) -> FamilyRequest:
        return cls(None if family is None else one_of(family, "family", NAMES), counts, offset)

    @property
    def family(self) -> Family | None:
        """The family that was named, unless that is the Gaussian."""
        return FAMILIES.get(self.name or "")

    def require_plain(self, source: str) -> None:
        """Refuse a family or counts, for data whose rows are not at hand."""
        if self.family or self.counts is not None:
            asked = f"family={self.name!r}" if self.family else "counts="
            raise ValueError(
                f"{asked} does not work on {source}; give a formula, and a table in memory"
            )


def require_supported(family: Family, noise: NoiseRequest, weights: Any) -> None:
    """Refuse the options that mean something only for a Gaussian outcome."""
    if noise.cluster is not None or noise.time is not None:
        option = "time=" if noise.cluster is None else "cluster="
        raise ValueError(
            f"{option} is not supported with family={family.name!r}, which needs independent "
            "rows; analyse one total for each cluster, or use family='gaussian'"
        )
    if noise.kind not in ("auto", "iid"):
        raise ValueError(
            f"noise={noise.kind!r} is not supported with family={family.name!r}; 'auto' allows "
            "for overdispersion where there can be any, and 'iid' does not"
        )
    if noise.kind == "iid" and family.is_overdispersed:
        raise ValueError(
            f"family={family.name!r} allows for overdispersion, and noise='iid' rules it out; "
            "use family='poisson' with noise='iid'"
        )
    if weights is not None:
        raise ValueError(
            f"weights= are precisions, which family={family.name!r} does not have; use counts= "
            "for repeated rows, cbind(successes, failures) for totals, or an offset for exposure"
        )
