def parse_duration(text):
    """The seconds in a duration such as "1h30m", or None if `text` is not one."""
    raise NotImplementedError
