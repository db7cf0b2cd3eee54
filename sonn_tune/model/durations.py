"""Parse durations from text. The Python export embeds this function's source."""

import re


def parse_duration(text: str) -> "float | None":
    """Parse `3 days 08:21:36`, `26:15`, `1h 30m` or `PT1H30M` as seconds, or return None."""
    text, amount = text.lower().replace(",", "."), r"(\d+(?:\.\d+)?)"
    clock_pattern = rf"(?:(-?\d+) days?\.? )?([-+]?)(\d+):([0-5]\d)(?::{amount})?"
    if match := re.fullmatch(clock_pattern, text):
        days, sign, hours, minutes, seconds = match.groups("0")
        clock_seconds = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
        return 86400 * int(days) + (-clock_seconds if sign == "-" else clock_seconds)
    units = ("d(?:ays?)?", "h(?:rs?|ours?)?", "m(?:ins?|inutes?)?", "s(?:ecs?|econds?)?")
    units_pattern = "".join(rf"(?:t?{amount} ?{unit}\.? ?)?" for unit in units)
    # In ISO 8601, an M before the T means months, which have no fixed length.
    if match := re.fullmatch(rf"(-?)(?:p(?![^t]*m)|(?=\d))(?=.*\d){units_pattern}", text):
        sign, days, hours, minutes, seconds = match.groups("0")
        total_seconds = (
            86400 * float(days) + 3600 * float(hours) + 60 * float(minutes) + float(seconds)
        )
        return -total_seconds if sign else total_seconds
    return None
