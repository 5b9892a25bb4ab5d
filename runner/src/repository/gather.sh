#!/bin/sh
# Sums up how the workspace differs from the commit $1, and changes nothing in it.
# $2 holds the patterns of rebuildable directories. Prints HEAD, the commit that also has what was
# left uncommitted, the counts of new commits and of uncommitted files, and other branches.
set -eu
mkdir -p "$GIT_OBJECT_DIRECTORY"
printf '%s\n' "$2" >"$GIT_INDEX_FILE.ignored"
[ ! -f .git/index ] || cp -p .git/index "$GIT_INDEX_FILE"
head=$(git rev-parse --verify 'HEAD^{commit}')
# Status 1 says that it added all but a file that git cannot hold, such as an empty repository.
git -c core.excludesFile="$GIT_INDEX_FILE.ignored" -c core.splitIndex=false \
    add --all --ignore-errors >&2 || [ $? = 1 ]
tree=$(git write-tree)
files=$(git diff-tree -r --name-only "$head" "$tree" | wc -l)
tip=$head
if [ "$files" -gt 0 ]; then
    tip=$(git commit-tree --no-gpg-sign -p "$head" -m 'Changes that the bot left uncommitted' "$tree")
fi
commits=$(git rev-list --count "$head" "^$1")
echo "$head" "$tip" "$commits" "$files"
git for-each-ref --no-merged="$head" --format='%(objectname) %(refname:lstrip=2)' refs/heads
