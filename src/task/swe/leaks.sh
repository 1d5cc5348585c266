# Prints each leak of the answer. The gold patch is on standard input. $1 is empty or --reverse, $2 is
# empty or the fix's commit, and the other arguments are paths that the agent must not find.
direction=$1 fix=$2
shift 2

if [ -n "$fix" ] && git cat-file -e "$fix^{commit}" 2>/dev/null; then
    echo "git has the fix's commit"
fi
for path in "$@"; do
    if [ -e "$path" ]; then
        echo "the sandbox has $path"
    elif [ -n "$(git --literal-pathspecs rev-list --all -1 -- "$path" 2>/dev/null)" ]; then
        echo "git history has $path"
    fi
done

# Apply the patch with a separate index and object directory, so that the repository is unchanged.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/objects"
cp .git/index "$scratch/index"
(
    export GIT_INDEX_FILE=$scratch/index GIT_OBJECT_DIRECTORY=$scratch/objects
    export GIT_ALTERNATE_OBJECT_DIRECTORIES=$PWD/.git/objects
    git add -u
    git ls-files -s >"$scratch/before"
    cat >"$scratch/patch"
    [ ! -s "$scratch/patch" ] || git apply --cached --whitespace=nowarn $direction "$scratch/patch"
    git ls-files -s >"$scratch/after"
)

# Content that a checked-out file already has is no secret.
awk 'NR == FNR {present[$2]; next} !($2 in present)' "$scratch/before" "$scratch/after" |
    while read -r _ blob _ path; do
        if git cat-file -e "$blob" 2>/dev/null && [ "$(git cat-file -s "$blob")" != 0 ]; then
            echo "git has the fixed version of $path"
        fi
        # Bytecode from before the bug was added holds the working code.
        if [ -n "$direction" ] && [[ $path = *.py ]]; then
            for compiled in "$(dirname "$path")/__pycache__/$(basename "$path" .py)".*.pyc; do
                [ ! -e "$compiled" ] || echo "the sandbox has the bytecode $compiled"
            done
        fi
    done
