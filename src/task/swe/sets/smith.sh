# Adds the bug, hides the tests that detect it, and leaves one commit. Each argument is one of:
#   patch=TEXT     the next part of the patch
#   hide=PATHSPEC  tests that only grading has
#   go_test=NAME   a Go test, whose file only grading has
#   keep=PATHSPEC  tests that the agent sees, and that grading restores
patch='' hide=() keep=() go_tests=()
for argument in "$@"; do
    value=${argument#*=}
    case $argument in
    patch=*) patch+=$value ;;
    hide=*) hide+=("$value") ;;
    keep=*) keep+=("$value") ;;
    go_test=*) go_tests+=(-e "^[[:space:]]*func[[:space:]]+$value[^[:alnum:]_]") ;;
    esac
done

git add -u
printf %s "$patch" | git apply --index --whitespace=nowarn - ||
    { echo "the patch that adds the bug does not apply" >&2; exit 1; }

if [ ${#go_tests[@]} != 0 ]; then
    while IFS= read -r -d '' file; do
        hide+=(":(literal)$file")
    done < <(git grep -lzE "${go_tests[@]}" -- '*_test.go')
fi
mkdir -p "$hidden_tests"
if [ ${#keep[@]} != 0 ]; then
    save_tests -- "${keep[@]}"
fi
if [ ${#hide[@]} != 0 ]; then
    save_tests -- "${hide[@]}"
    git rm -qrf --ignore-unmatch -- "${hide[@]}"
fi

# Bytecode and setuptools' copies were made from the working code.
git ls-files -z --others -- '*.pyc' 'build/lib*/*.py' | xargs -0 -r rm -f --

# The working code is in the old commits, which scrub.sh deletes once nothing refers to them.
root=$(git commit-tree --no-gpg-sign -m 'Initial commit' "$(git write-tree)")
git update-ref HEAD "$root"
