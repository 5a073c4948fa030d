"""Recognize a burst as a yearly holiday, which the data alone cannot show the first time that it occurs."""

import re
import warnings
from collections.abc import Sequence
from datetime import date, timedelta
from functools import cache

import holidays

from burstspark.text.normalization import normalize_text

# Populous countries, and others that add a religion or a language.
CALENDAR_COUNTRIES = (
    "AR AU BR CA CN DE EG ES FR GB ID IE IL IN IR IT JP KR MX NG NL PH PK PL RU SA SE TH TR US VN ZA"
)
MIN_NAMING_POST_SHARE = 0.4


def is_holiday(top_word: str, texts: Sequence[str], first_day: date, last_day: date) -> bool:
    """Whether `top_word` and `texts` name a yearly holiday within a day of the inclusive period."""
    word = _remove_separators(top_word)
    start, end = first_day - timedelta(1), last_day + timedelta(1)
    names = {
        name
        for year in range(start.year, end.year + 1)
        for day, name in _list_yearly_holidays(year)
        if start <= day <= end
    }
    for name in names:
        key = _remove_separators(name)
        if word and (word in key or key in word):
            # "Day" may be left out if the rest is written as a proper noun, as in "Thanksgiving".
            short_name = name.removesuffix(" Day")
            count = sum(
                key in _remove_separators(text)
                or (word == short_name.lower() and f" {short_name}" in text and word not in text)
                for text in texts
            )
            if count >= max(1, MIN_NAMING_POST_SHARE * len(texts)):
                return True
    return False


def _remove_separators(text: str) -> str:
    return re.sub(r"[\W_]", "", normalize_text(text))


@cache
def _list_yearly_holidays(year: int) -> list[tuple[date, str]]:
    """Calendars also have single days, such as an election or a state funeral. Those are not in the next year."""
    next_names = {(country, name) for country, _, name in _list_holidays(year + 1)}
    return [(day, name) for country, day, name in _list_holidays(year) if (country, name) in next_names]


@cache
def _list_holidays(year: int) -> list[tuple[str, date, str]]:
    """Return each country's holidays, named in English and in its own language."""
    entries = []
    with warnings.catch_warnings(action="ignore"):  # some calendars warn about years that they do not cover
        for country in CALENDAR_COUNTRIES.split():
            default = holidays.country_holidays(country)
            for language in dict.fromkeys(["en_US", default.default_language]):
                days = holidays.country_holidays(
                    country, years=year, language=language, categories=default.supported_categories
                )
                entries += [
                    (country, day, re.sub(r" \(.*", "", name)) for day in days for name in days.get_list(day)
                ]
    return entries
