#!/bin/sh
# Usage: sh bump.sh major|minor|patch VERSION
echo "not implemented" >&2
exit 1
