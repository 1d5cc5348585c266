# Resets to the base commit $1, and hides the tests, which the other arguments name in the commit $2.
base=$(find_commit "$1" 'base commit')
fix=$(find_commit "$2" "fix's commit")
shift 2
reset_to "$base"

export GIT_INDEX_FILE=$PWD/.git/index-of-fix GIT_LITERAL_PATHSPECS=1
git read-tree "$fix"
save_tests --error-unmatch -- "$@"
rm "$GIT_INDEX_FILE"
