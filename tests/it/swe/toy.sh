# Makes a repository whose `add` subtracts, and hides the fix wherever git can hold it.
export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost,DATE=2020-01-01T00:00:00Z}
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
set -e
git init -q -b main
mkdir tests old
echo 'add() { echo $(($1 - $2)); }' >lib.sh
echo 'check zero 1 0 1' >tests/cases
printf '%s\n' one two three four five six seven >old/notes
echo build/ >.gitignore
git add -A && git commit -qm base && git tag -a v1 -m v1

fix() { echo "add() { echo \$((\$1 + \$2)); } # THE FIX, $1" >lib.sh; }
git checkout -qb future && fix 'on a branch' && git commit -qam 'THE FIX' && git tag -a v2 -m v2
git update-ref refs/remotes/origin/main HEAD && git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main
git checkout -q main && git gc -q && for pack in .git/objects/pack/*.pack; do touch "${pack%pack}keep"; done
fix 'in the reflog' && git commit -qam 'THE FIX' && git reset -q --hard v1
fix 'in a stash' && git stash -q
echo 'THE FIX, loose' | git hash-object -w --stdin >/dev/null

echo 'by the image' >committed && fix 'in HEAD alone' && git add -A && git commit -qm 'THE FIX'
git checkout -q v1 -- lib.sh
echo eight >>old/notes
