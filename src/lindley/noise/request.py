"""What the user says about the noise, and what a result says about it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lindley.checks import one_of

KINDS = ("auto", "iid", "unequal", "serial")


class NoiseRequest(NamedTuple):
    """One of KINDS; and the `cluster` and `time`, each a column's name or a value for each row."""

    kind: str = "auto"
    cluster: Any = None
    time: Any = None

    @classmethod
    def of(cls, noise: str, cluster: Any = None, time: Any = None) -> NoiseRequest:
        if noise == "clustered":
            raise ValueError("for clustered noise, give cluster= and leave noise as it is")
        one_of(noise, "noise", KINDS)
        if cluster is not None and (time is not None or noise == "serial"):
            raise ValueError(
                "cluster= cannot be combined with time= or noise='serial'; rows within a cluster "
                "may already be dependent in any way, so give cluster= alone"
            )
        if time is not None and noise == "unequal":
            raise ValueError("time= is for serial noise, so it does not go with noise='unequal'")
        return cls(noise, cluster, time)

    @property
    def looks_for_time(self) -> bool:
        return self.kind in ("auto", "serial") and self.cluster is None and self.time is None

    @property
    def is_in_time(self) -> bool:
        return self.kind == "serial" or self.time is not None

    def read_from(self, read: Callable[[Any, str], Any]) -> NoiseRequest:
        """The same, with the cluster or the time as `read` gives it from its value and its name."""
        if self.cluster is not None:
            return self._replace(cluster=read(self.cluster, "cluster"))
        return self if self.time is None else self._replace(time=read(self.time, "time"))

    def require_plain_residuals(self) -> None:
        """Refuse another model of the noise, for formulas that have random terms."""
        if self.cluster is not None:
            raise ValueError(
                "cluster= does not go with random terms; give the clusters one, as in (1 | g), or "
                "use cluster= alone"
            )
        if self.time is not None or self.kind in ("serial", "unequal"):
            asked = "time=" if self.time is not None else f"noise={self.kind!r}"
            raise ValueError(
                f"{asked} does not go with random terms; cluster= in their place allows for any "
                "variances and correlations within groups"
            )

    def require_independent_rows(self, job: str) -> None:
        """Refuse dependent rows, for a job that allows only for unequal variances."""
        asked = {"cluster=": self.cluster, "time=": self.time}
        named = [name for name, value in asked.items() if value is not None]
        if named or self.kind == "serial":
            raise ValueError(
                f"{job} does not take {named[0] if named else 'noise=' + repr(self.kind)}, as it "
                "needs independent rows; use compare, or analyse the clusters' means"
            )


IID = NoiseRequest("iid")


class Noise(NamedTuple):
    """The model that was used: "iid", "unequal", "clustered" or "serial"; and why, if notable."""

    kind: str
    why: str = ""
    # In words, the random slopes that were added for clusters.
    slopes: str = ""

    def joined(self, kind: str, why: str) -> Noise:
        """With one more reason, which makes it of this kind."""
        return Noise(kind, "; ".join(filter(None, [self.why, why])), self.slopes)

    def facts(self) -> list[tuple[str, str]]:
        return [("noise", f"{self.kind}: {self.why}")] if self.why else []

    def in_words(
        self, has_random: bool = False, method: str = "", is_weighted: bool = False
    ) -> str:
        """A sentence for a report. `method` is what allowed for the noise, if it is not iid."""
        given = ["the random effects"] if has_random else []
        given += ["the rows' precision weights"] if is_weighted else []
        subject = f"Given {' and '.join(given)}, the noise" if given else "The noise"
        iid, means = "independent and normal, with constant variance", method and f" by {method}"
        if self.why.startswith("assumed"):
            return f"{subject} was assumed to be {iid}."
        if self.kind == "unequal":
            why = "" if self.why in ("", ASKED) else f", because {self.why}"
            unequal = "independent, allowing for unequal variances"
            return f"{subject} was modelled as {unequal}{means}{why}."
        if self.kind == "iid" or self.slopes:
            return f"{subject} was modelled as {iid}{self.why and '; '}{self.why}."
        if self.kind == "clustered":
            dependent = "dependent within clusters" + (method and f", using {method}")
            return f"{subject} was allowed to be {dependent} ({self.why})."
        serial = "normal and serially correlated, as an AR(1) process plus white noise"
        return f"{subject} was modelled as {serial} ({self.why})."


PLAIN = Noise("iid")
ASKED = "as you asked"


def assumed(kind: str) -> Noise:
    """The noise of SufficientStatistics."""
    if kind != "auto":
        raise ValueError(
            f"noise={kind!r} needs the rows, which SufficientStatistics do not keep; give the "
            "table itself, or a dask DataFrame"
        )
    return Noise("iid", "assumed, as SufficientStatistics keep no rows to check")
