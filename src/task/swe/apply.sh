# Applies the patch file $1 as leniently as the official harness does, but all or nothing.
git apply --whitespace=nowarn "$1" && exit

merge() (
    export GIT_INDEX_FILE=$1.index
    cp .git/index "$GIT_INDEX_FILE" && git add -A && before=$(git write-tree) &&
        git apply --3way --cached "$1" && git diff-index --cached --binary "$before" >"$1.merged"
)
merge "$1" && git apply --whitespace=nowarn "$1.merged" && exit

fuzzy=(patch --batch --forward --fuzz=5 --no-backup-if-mismatch -p1 -i "$1")
"${fuzzy[@]}" --dry-run >&2 && "${fuzzy[@]}" >&2 && exit

# The patch may already be applied.
git apply --check --reverse "$1"
