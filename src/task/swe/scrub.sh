# Removes everything from git that is newer than the base commit, $1. The working tree is unchanged.
stand_in=refs/replace/$1
base=$(find_commit "$1" 'base commit')

# Keep the image's own commits on top of the base as one commit, so that `git diff` starts empty. It
# is built from the working tree, as the old commit might contain more than the agent should see.
old_head=$(git rev-parse HEAD)
git reset -q "$base"
git diff-tree -r -z --name-only "$base" "$old_head" | git update-index --add --remove --replace -z --stdin
tree=$(git write-tree)
if [ "$tree" != "$(git rev-parse "$base^{tree}")" ]; then
    head=$(git commit-tree --no-gpg-sign -p "$base" -m 'Set up the environment' "$tree")
    git update-ref HEAD "$head"
fi

# Keep older tags, since builds take their version from them.
kept=$(
    git for-each-ref --format='%(refname)' --merged="$base" refs/tags
    git symbolic-ref -q HEAD || true
    echo "$stand_in"
)
git for-each-ref --format='%(refname)' | { grep -vxFf <(echo "$kept") || true; } |
    sed 's/^/delete /' | git update-ref --no-deref --stdin
git remote | while IFS= read -r remote; do git config --remove-section "remote.$remote"; done
rm -rf .git/{logs,worktrees,lost-found,rr-cache,rebase-apply,rebase-merge,sequencer,refs/remotes}
rm -f .git/{*_HEAD,*MSG,AUTO_MERGE,info/refs}

is_clean() {
    [ ! -e .git/objects/info/alternates ] &&
        [ "$(git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)" = \
            "$(git rev-list --objects --all HEAD | wc -l)" ]
}
if ! is_clean; then
    rm -rf .git/objects/pack/{*.keep,*.promisor,multi-pack-index*} .git/objects/info/commit-graph*
    git -c repack.writeBitmaps=false repack -a -d -q --window=0
    rm -f .git/objects/info/alternates
    git prune --expire=now
    is_clean || { echo "unreachable objects remain after pruning" >&2; exit 1; }
fi

# The image's index has the inode numbers of its build, so each `git status` would read every file.
git update-index -q --refresh >/dev/null || true
