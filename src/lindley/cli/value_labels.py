"""Whether a column of SPSS or Stata that has value labels is a factor or a number."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from lindley.cli.cells import is_measured, typed_column
from lindley.cli.request import Reading


class Labelled(NamedTuple):
    """A table as it is stored, and with its labels in place of the codes that have them."""

    codes: pd.DataFrame
    labels: pd.DataFrame

    def table(self, reading: Reading) -> pd.DataFrame:
        names = filter(reading.uses, self.labels.select_dtypes("category"))
        table = self.codes.copy()
        for name in names:
            table[name] = _column(name, self.codes[name], self.labels[name], reading)
        return table


def _column(name: str, codes: pd.Series, labels: pd.Series, reading: Reading) -> pd.Series:
    """Numbers become their labels if all of them have one, and not if only a scale's ends have."""
    codes = typed_column(codes, reading).mask(labels.isin(reading.missing))
    levels = codes.groupby(labels, observed=True).min().dropna().sort_values()
    has_label = [isinstance(own, str) and not is_measured(own) for own in levels.index]
    named, bare = levels.loc[has_label], levels.drop(levels.index[has_label])
    if bare.empty:
        if len(named) > 2 and reading.is_outcome(name):
            raise ValueError(
                f"the outcome {name!r} has {len(named)} value labels; to take it as a number, give "
                "--codes, and put each factor in C()"
            )
        return labels.cat.set_categories(list(levels.index))
    is_scale = len(named) <= len(bare) or bare.between(named.min(), named.max()).all()
    if not is_scale and not reading.only_labels(name):
        raise ValueError(
            f"most values of {name!r} have a label, but {bare.iloc[-1]} has none. Write C({name}) "
            "for a factor, or give --codes for a number, or --missing if that value is missing"
        )
    return codes
