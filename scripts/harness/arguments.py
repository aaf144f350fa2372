"""Types for argparse."""


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number
