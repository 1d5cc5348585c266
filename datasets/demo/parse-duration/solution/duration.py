import re

SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
PATTERN = re.compile("".join(f"(?:([0-9]+){unit} *)?" for unit in SECONDS))


def parse_duration(text):
    """The seconds in a duration such as "1h30m", or None if `text` is not one."""
    match = PATTERN.fullmatch(text.strip(" ").lower())
    if not match or not any(match.groups()):
        return None
    return sum(int(count) * size for count, size in zip(match.groups("0"), SECONDS.values()))
