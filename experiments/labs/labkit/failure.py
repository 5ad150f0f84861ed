"""How a check says what is wrong."""


class Failure(Exception):
    """Something that the student has to change. The text says what was seen, and where to look."""


def expect(holds: bool, explanation: str) -> None:
    """Write `holds` as what must be true, so that a NaN fails."""
    if not holds:
        raise Failure(explanation)


def is_near(value: float, truth: float, share: float) -> bool:
    return abs(value - truth) <= share * abs(truth)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} us"
