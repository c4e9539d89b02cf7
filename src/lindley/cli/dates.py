"""Dates that are written as text, in whichever orders of day, month and year they allow."""

from __future__ import annotations

import itertools
import re
from datetime import datetime

import numpy as np
import pandas as pd

_ORDERS = ("dmy", "mdy", "ymd")
_PART = r"\d{1,4}|[A-Za-z]{3,9}"
# Two parts need something between them, unless one is a month's name. 1/-9/1876 lacks its day.
_GAP = r"(?:(?:(?<=[A-Za-z])\.)? *[-./,][ ,]*| +|(?<=\d)(?=[A-Za-z])|(?<=[A-Za-z])(?=\d))"
_DATE = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    rf"({_PART}){_GAP}({_PART}){_GAP}(\d{{1,4}})"
    r"(?:[ T,:]+(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[APap][Mm])?) ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?")
_TIME = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([AP])M)?")
# A month, quarter or week of a year, in either order.
_YEAR, _NAME = r"(?P<year>(?:1[89]|2[01])\d\d)", r"[A-Za-z]{3,9}"
_PERIODS = (
    re.compile(rf"{_YEAR}(?:[-/]|[-/ :]?(?=[A-Za-z]))(?P<part>[MQWmqw]?\d\d?|{_NAME})"),
    re.compile(rf"(?P<part>[MQWmqw]?\d\d?|{_NAME})(?:[-/ ]|(?<=[A-Za-z]),? ?){_YEAR}"),
)
_MONTHS = "january february march april may june july august september october november december"
# Excel's Jan-20 is a day or a month.
_SHORT = "|".join(month[:3] for month in _MONTHS.split())
_NO_YEAR = re.compile(rf"({_SHORT})[- ]\d\d?|\d\d?[- ]({_SHORT})", re.IGNORECASE)


def as_periods(texts: pd.Series) -> pd.Series | None:
    """The first days of months, quarters or ISO weeks, if all of these are such."""
    form = next((own for own in _PERIODS if len(texts) and all(map(own.fullmatch, texts))), None)
    if form is None:
        return None
    parts = texts.str.extract(form)
    # Seasons such as 2010-11 and 2001/2 are labels.
    if all(str(int(year) + 1).endswith(part) for year, part in zip(parts.year, parts.part)):
        return None
    try:
        return pd.Series(map(_first_day, map(int, parts.year), parts.part.str.lower()), texts.index)
    except ValueError:
        return None


def lacks_year(cell: str) -> bool:
    return bool(_NO_YEAR.fullmatch(cell))


def _first_day(year: int, part: str) -> datetime:
    if part.isalpha():
        return datetime(year, [own.startswith(part) for own in _MONTHS.split()].index(True) + 1, 1)
    number = int(part.lstrip("mqw"))
    if part[0] == "w":
        return datetime.fromisocalendar(year, number, 1)
    return datetime(year, 3 * number - 2 if part[0] == "q" else number, 1)


def as_durations(texts: pd.Series) -> pd.Series | None:
    """Times of day, since midnight, and lengths of time; if all of these are such."""
    if not len(texts) or not all(map(_TIME.fullmatch, texts)):
        return None
    parts = texts.str.extract(_TIME)
    days, hours, minutes, seconds = (parts[at].astype(float) for at in range(4))
    # These are dilutions, such as 1:10 and 1:20, or shares of a whole, such as 50:50 and 70:30.
    has_padding = texts.str.contains(r"\b0").any()
    are_dilutions = (hours == 1).all() and len(texts) <= 12 and not has_padding
    if seconds.isna().all() and (are_dilutions or np.ptp(hours + minutes) == 0):
        return None
    hours = hours.where(parts[4].isna(), hours % 12 + 12 * (parts[4] == "P"))
    minutes += 60 * (hours + 24 * days.fillna(0))
    return pd.to_timedelta(60 * minutes + seconds.fillna(0), unit="s")


def looks_like_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def as_dates(texts: pd.Series, order: str | None) -> list[pd.Series]:
    """Each different way in which all of these are dates. `order` settles any doubt."""
    if not len(texts) or not all(map(looks_like_date, texts)):
        return []
    if all(map(_ISO.fullmatch, texts)):
        moments = pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True)
        return [] if moments.hasnans else [moments.dt.tz_localize(None)]
    first, second, third, time, zone = (own for _, own in texts.str.extract(_DATE).items())
    found = {own: days for own in _ORDERS if (days := _days(first, second, third, own)) is not None}
    if order in found:
        found = {order: found[order]}
    # A month by name in the middle is led by its day, unless a year of four digits leads it.
    if "dmy" in found and second.str.isalpha().all():
        found = {"dmy": found["dmy"]}
    readings = list({tuple(days): days for days in found.values()}.values())
    if time.notna().any():
        clocks = pd.to_datetime(
            "2000-01-01 " + time.fillna("0:00"), errors="coerce", format="mixed"
        )
        if clocks.hasnans:
            return []
        readings = [days + (clocks - pd.Timestamp("2000-01-01")) for days in readings]
    if zone.notna().any():
        # Each keeps its own clock, which one dtype for them all would not.
        offsets = zone.fillna("Z").replace("UTC", "Z")
        readings = [
            (own.map(pd.Timestamp.isoformat) + offsets).map(pd.Timestamp) for own in readings
        ]
    return readings


def _days(first: pd.Series, second: pd.Series, third: pd.Series, order: str) -> pd.Series | None:
    """The days that three parts make in this order, if all of them make one."""
    joined = first + " " + second + " " + third
    for month, year in itertools.product(("%m", "%b", "%B"), ("%Y", "%y")):
        form = " ".join({"d": "%d", "m": month, "y": year}[letter] for letter in order)
        # The first is tried alone, as nearly every form fails there.
        if not pd.to_datetime(joined[:1], errors="coerce", format=form).hasnans:
            days = pd.to_datetime(joined, errors="coerce", format=form)
            if not days.hasnans:
                return days
    return None
