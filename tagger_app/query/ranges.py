"""Parses and formats the inclusive ranges of `date:` and `rating:`.

The parsers raise `ValueError` with a message for the user.
"""

import re
from calendar import monthrange
from collections.abc import Callable
from datetime import date

from tagger_app.text import format_count

REJECTED_RATING = -1
UNRATED = 0
MIN_RATING = REJECTED_RATING
MAX_RATING = 5

type Interval = tuple[int, int]  # includes both ends


def parse_date_range(text: str) -> tuple[date, date]:
    """Return the first and last day of a period or a range, such as "2024-07", "2020..2024" or "<2020"."""
    text = re.sub(r"^([0-9]{4})-([0-9]{4})$", r"\1..\2", text)  # "2019-2021" is a range of years
    first_ordinal, last_ordinal = _parse_range(
        text, _parse_period, (date.min.toordinal(), date.max.toordinal())
    )
    return date.fromordinal(first_ordinal), date.fromordinal(last_ordinal)


def parse_rating_range(text: str) -> Interval:
    """Return the lowest and highest rating of a value or a range, such as "5", "3+", "1..2" or "none"."""
    text = re.sub(r"^([0-9])-([0-9])$", r"\1..\2", text)
    return _parse_range(text, _parse_rating, (MIN_RATING, MAX_RATING))


def format_date_range(first_day: date, last_day: date) -> str:
    """Return a phrase such as "in 2024" or "up to 2020-03-05", using whole years or months where possible."""
    is_whole_months = first_day.day == 1 and last_day.day == monthrange(last_day.year, last_day.month)[1]
    if is_whole_months and (first_day.month, last_day.month) == (1, 12):
        length = len("YYYY")
    elif is_whole_months:
        length = len("YYYY-MM")
    else:
        length = len("YYYY-MM-DD")
    start, end = first_day.isoformat()[:length], last_day.isoformat()[:length]

    if start == end:
        return f"on {start}" if first_day == last_day else f"in {start}"
    if first_day == date.min:
        return f"up to {end}"
    if last_day == date.max:
        return f"from {start} on"
    return f"from {start} to {end}"


def format_rating_range(min_rating: int, max_rating: int) -> str:
    """Return a phrase such as "3 stars", "unrated" or "at least 4 stars"."""
    if min_rating == max_rating:
        special_names = {REJECTED_RATING: "marked as rejected", UNRATED: "unrated"}
        return special_names.get(min_rating, format_count(min_rating, "star"))
    if min_rating == MIN_RATING:
        return f"at most {format_count(max_rating, 'star')}"
    if max_rating == MAX_RATING:
        return f"at least {format_count(min_rating, 'star')}"
    return f"{min_rating} to {max_rating} stars"


def _parse_range(text: str, parse_value: Callable[[str], Interval], limits: Interval) -> Interval:
    """Parse a comparison, `value+`, `start..end` or a single value. An open end is taken from `limits`.

    `parse_value` returns an interval, because one value, such as a year, can cover many integers.
    """
    low, high = limits
    if text.startswith(">="):
        low = parse_value(text[2:])[0]
    elif text.startswith("<="):
        high = parse_value(text[2:])[1]
    elif text.startswith(">"):
        low = parse_value(text[1:])[1] + 1
    elif text.startswith("<"):
        high = parse_value(text[1:])[0] - 1
    elif text.endswith("+"):
        low = parse_value(text[:-1])[0]
    elif ".." in text and text != "..":
        start, _, end = text.partition("..")
        if start:
            low = parse_value(start)[0]
        if end:
            high = parse_value(end)[1]
    else:
        low, high = parse_value(text.removeprefix("="))
    if low > high:
        raise ValueError("This range is empty: it ends before it starts.")
    return low, high


def _parse_period(text: str) -> Interval:
    """Return the ordinals of the first and last day of a year, a month or a day."""
    match = re.fullmatch(r"([0-9]{4})(?:[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2}))?)?", text)
    if not match:
        raise ValueError("Write a date as 2024, 2024-07 or 2024-07-31, and a range as 2020..2024-07.")
    year_text, month_text, day_text = match.groups()
    year, first_month, last_month = int(year_text), int(month_text or 1), int(month_text or 12)
    try:
        first_day = date(year, first_month, int(day_text or 1))
        last_day = date(year, last_month, int(day_text or monthrange(year, last_month)[1]))
    except ValueError:
        raise ValueError(f"The calendar has no {text}.") from None
    return first_day.toordinal(), last_day.toordinal()


def _parse_rating(text: str) -> Interval:
    """Return the one-element interval of a number of stars, "none" or "rejected"."""
    text = {"none": str(UNRATED), "rejected": str(REJECTED_RATING)}.get(text.lower(), text)
    if not re.fullmatch("-1|[0-5]", text):
        raise ValueError("A rating is 0 to 5 stars, or a range such as 3+ or 1..2.")
    return int(text), int(text)
