"""Reads [[parser, instance id, log], ...] and prints what the swebench package makes of each."""

import contextlib
import json
import sys
from types import SimpleNamespace
from xml.etree.ElementTree import ParseError

from swebench.harness.log_parsers import PARSER_REGISTRY


def parse(name: str, instance_id: str, log: str) -> object:
    """None where the package itself crashes."""
    try:
        with contextlib.redirect_stdout(None):
            return PARSER_REGISTRY[name](log, SimpleNamespace(instance_id=instance_id))
    except (IndexError, ParseError):
        return None


with open(sys.argv[1], encoding="utf-8") as cases:
    json.dump([parse(*case) for case in json.load(cases)], sys.stdout)
