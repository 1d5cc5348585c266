#!/bin/sh
# With `score: exit_code`, exit 0 is a reward of 1 and anything else is 0.
answer=$1/lost.txt

# Only a small regular file: a FIFO would block, and a link could lead anywhere.
[ -f "$answer" ] && [ ! -L "$answer" ] && [ "$(wc -c <"$answer")" -le 1024 ] || exit 1

# The shell would drop NUL bytes silently, so turn them into something that fails.
[ "$(tr -d '\r' <"$answer" | tr '\0' '?')" = "$(printf '%s\n' P1849 P3166 P3273 P5080 P7091)" ]
