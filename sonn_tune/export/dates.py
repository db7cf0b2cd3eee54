"""Date parts as plain arithmetic, for the formats that have no calendar functions in common."""

from sonn_tune.export.expression import Sum, make_call
from sonn_tune.model.schema import DatePart

_EPOCH_OFFSET_DAYS = 719_468  # from 0000-03-01 to 1970-01-01


def build_date_part(part: DatePart, days: Sum) -> Sum:
    """Build the expression for `part` of the date that is `days` after 1970-01-01."""
    whole_days = make_call("floor", days)
    if part == "hour":  # Rounded to the millisecond, as in `predict`.
        return make_call("floor", (days - whole_days) ** 1 * 86_400_000 + 0.5) / Sum.from_value(
            3_600_000
        )
    if part == "weekday":
        return _build_remainder(whole_days + 3, 7)
    if part == "month":  # Years start in March, so that a leap day is the last of its year.
        quarter_days = 4 * (whole_days + _EPOCH_OFFSET_DAYS) + 3
        day_of_century = _build_quotient(_build_remainder(quarter_days, 146_097), 4)
        day_of_year = _build_quotient(_build_remainder(4 * day_of_century + 3, 1461), 4)
        return _build_remainder(_build_quotient(5 * day_of_year + 2, 153) + 2, 12) + 1
    return days


def _build_quotient(dividend: Sum, divisor: int) -> Sum:
    # `dividend` is an integer. Adding 0.5 keeps a rounding error from changing the floor.
    return make_call("floor", (dividend + 0.5) * (1 / divisor))


def _build_remainder(dividend: Sum, divisor: int) -> Sum:
    return dividend - divisor * _build_quotient(dividend, divisor)
