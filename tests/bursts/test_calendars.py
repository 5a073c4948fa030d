from datetime import date

import pytest

from burstspark.bursts.calendars import is_holiday


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("word", "text", "day", "expected"),
    [
        ("veteransday", "Thank you all #VeteransDay", date(2020, 11, 11), True),
        ("thanksgiving", "Ten pies for Thanksgiving", date(2014, 11, 27), True),
        ("navidad", "¡Feliz Navidad!", date(2019, 12, 25), True),
        ("christmas", "Merry Christmas", date(1970, 12, 25), True),
        ("halloween", "Halloween sequel announced", date(2020, 6, 1), False),
        ("earthquake", "Earthquake on Christmas Day", date(2020, 12, 25), False),
        ("revolution", "This is a revolution", date(2020, 11, 16), False),
        ("coronation", "The Coronation of Charles III", date(2023, 5, 8), False),
    ],
)
def test_only_a_yearly_holiday_that_the_posts_name_on_its_date_is_one(word, text, day, expected):
    assert is_holiday(word, [text], day, day) == expected
