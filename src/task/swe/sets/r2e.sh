# Hides the image's tests and their command. The arguments are files to delete.
for needed in /r2e_tests run_tests.sh; do
    [ -e "$needed" ] || { echo "the image lacks $needed" >&2; exit 1; }
done
mkdir -p "$hidden_tests" .git/info
cp -R /r2e_tests/. "$hidden_tests/r2e_tests"
find "$hidden_tests" -name '*.pyc' -exec rm -f {} +
mv run_tests.sh "$hidden_tests"
rm -rf /r2e_tests r2e_tests "$@"

# The environment is inside the repository, and must not be part of a submission.
printf '\n/.venv\n' >>.git/info/exclude
