"""`python -m unirun` runs the binary."""

import os
import sys

from ._binary import find_binary
from ._errors import UnirunError

if __name__ == "__main__":
    try:
        binary = find_binary()
        os.execv(binary, [binary, *sys.argv[1:]])
    except (UnirunError, OSError) as error:
        sys.exit(f"error: can't run unirun: {error}")
