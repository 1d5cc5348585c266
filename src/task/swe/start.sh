# What a set's start script and scrub.sh share.
export GIT_NO_REPLACE_OBJECTS=1
export GIT_{AUTHOR,COMMITTER}_{NAME=setup,EMAIL=setup@localhost}

# The runner takes this directory out of the sandbox before the agent or a submission arrives, and
# copies its files over the repository for grading.
hidden_tests=.git/hidden-tests

# Prints the id of the commit $1, or of its replacement. $2 is its name in an error.
find_commit() {
    git rev-parse -q --verify "refs/replace/$1^{commit}" || git rev-parse -q --verify "$1^{commit}" ||
        { echo "the repository lacks the $2 $1" >&2; return 1; }
}

# Without the refresh git would rewrite every file, and builds would start again.
reset_to() {
    git update-index -q --refresh >/dev/null || true
    git reset -q --hard "$1"
}

# Copies the files of the index that the arguments of `git ls-files` select to $hidden_tests.
save_tests() {
    git ls-files -z "$@" | git checkout-index -f -z --stdin --prefix="$hidden_tests/"
}

