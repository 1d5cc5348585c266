#!/bin/sh
# Usage: sh bump.sh major|minor|patch VERSION
set -eu
prefix=${2%%[0-9]*}
numbers=${2#v}
IFS=. read -r major minor patch <<END
${numbers%%[-+]*}
END
case $1 in
major) echo "$prefix$((major + 1)).0.0" ;;
minor) echo "$prefix$major.$((minor + 1)).0" ;;
patch) echo "$prefix$major.$minor.$((patch + 1))" ;;
*) exit 2 ;;
esac
