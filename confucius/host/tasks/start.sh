# Takes a container to its task's start, as root. start.py sets the variables that it reads.
# $repo is empty to look where the agent does. A setup's result is committed, so that no reset undoes it.
set -eu
[ -x "$git" ] || git=git
export GIT_AUTHOR_NAME=setup GIT_AUTHOR_EMAIL=setup@localhost GIT_AUTHOR_DATE='946684800 +0000'
export GIT_COMMITTER_NAME=setup GIT_COMMITTER_EMAIL=setup@localhost GIT_COMMITTER_DATE='946684800 +0000'
scratch=/dev/shm/.start
[ ! -w /tmp ] || scratch=/tmp/.start
mkdir "$scratch"
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "$1" >&2
    exit 1
}

# Prints the top of the repository that holds a folder.
enclosing() (
    cd "$1" 2>/dev/null && folder=$(pwd -P) || return 1
    until [ -e "$folder/.git" ]; do
        [ -n "$folder" ] || return 1
        folder=${folder%/*}
    done
    echo "${folder:-/}"
)

# Naming the folders spares git's check of ownership. Files in a new container differ from the index in
# inode and ctime, which would make git read them all.
in_tree() {
    "$git" -C "$top" --git-dir=.git --work-tree=. -c core.hooksPath=/dev/null -c core.fsmonitor=false \
        -c core.checkStat=minimal -c core.trustctime=false -c core.quotePath=false "$@"
}

# drop_bytecode PREFIX: of each path on stdin. Bytecode is a copy of the source that it was made from.
drop_bytecode() {
    while IFS= read -r path; do
        path=$1$path name=${path##*/}
        case $path in *.py) printf '%s\0' "${path}c" "${path%/*}/__pycache__/${name%.py}".*.pyc ;; esac
    done | xargs -0r rm -f
}

run_setup() {
    [ -z "$top" ] || in_tree ls-files --others --exclude-standard >"$scratch/untracked"
    printf 'set -e\n%s\n' "$setup" >"$scratch/setup"
    # Images in SWE-bench's layout choose their Python in .bashrc.
    enter='if [ -n "$BASH_VERSION" ] && [ -f ~/.bashrc ]; then . ~/.bashrc; fi; cd "$0" && . "$1"'
    PATH=$PATH:${git%/*} GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=safe.directory GIT_CONFIG_VALUE_0='*' \
        "$(command -v bash || echo sh)" -c "$enter" "$PWD" "$scratch/setup" >"$scratch/said" 2>&1 ||
        fail "its setup exited $?: $(tail -n 5 "$scratch/said")"
    [ -n "$top" ] && [ -e "$top/.git" ] || return 0
    echo / >>"$scratch/untracked" # to BusyBox's grep, no pattern at all matches every line
    in_tree ls-files --others --exclude-standard | grep -vxFf "$scratch/untracked" |
        in_tree update-index --add --stdin
}

# commit_setup [submodule]
commit_setup() {
    [ -n "$top" ] && [ -e "$top/.git" ] || return 0
    in_tree ls-files --stage | sed -n 's/^160000 [0-9a-f]* 0.//p' | while read -r path; do
        (top=$top/$path && commit_setup submodule)
    done
    in_tree add --update
    now=$(in_tree rev-parse -q --verify HEAD) || return 0
    ! in_tree diff-index --cached --quiet HEAD || return 0
    [ $# = 0 ] || echo "$top" >>"$scratch/submodules"
    # A submodule keeps its earlier history, so that is cut off here.
    if [ $# = 1 ] && [ "$history" = none ]; then set --; else set -- -p "$now"; fi
    in_tree update-ref HEAD "$(in_tree commit-tree "$@" -m Start "$(in_tree write-tree)")"
}

# list NAME WORD...: a file of these words, for Python to read.
list() {
    name=$1
    shift
    printf '%s\0' "$@" >"$scratch/$name"
}

# Notes where each of these paths really is.
list_hidden() {
    for path; do
        [ -e "$path" ] || [ -L "$path" ] || continue
        while [ "$path" != "${path%/}" ] || [ "$path" != "${path%/.}" ]; do path=${path%/*}; done
        case $path in */*) ;; *) path=./$path ;; esac
        (cd -P -- "${path%/*}/" && printf '%s\0' "${PWD%/}/${path##*/}")
    done >"$scratch/hidden-paths"
}

# in_python STEP: one of those in guest/start.py.
in_python() {
    if [ -n "$top" ] && [ -e "$top/.git" ]; then
        in_tree ls-files -z --recurse-submodules
        [ "$1" != survey ] || in_tree ls-files -z --others --exclude-standard
    fi >"$scratch/sources"
    [ -d "$scratch/guest" ] || install_guest "$scratch"
    guest "$scratch" start "$1" "$survey" "$scratch" "${top:-$(pwd -P)}" "$origin" "$before" "$git" ||
        fail "the search for copies of its source failed"
}

# take_survey FOLDER [relying_on_git]: notes the image's other git stores and its files, if the task needs them.
take_survey() {
    survey=$1
    mkdir "$survey"
    { [ "$history" = all ] || find_clones; } >"$survey/clones"
    { [ $# = 1 ] || in_tree ls-tree -r -z HEAD; } >"$scratch/blobs"
    [ -z "$plants" ] || in_python survey
}

find_origin() {
    [ -z "$commit" ] || origin=$(in_tree rev-parse -q --verify "$commit^{commit}") ||
        fail "its repository has no commit $commit"
}

go_to_start() {
    [ -n "$top" ] || [ -z "$commit" ] || fail "it has a base_commit, and no git repository"
    [ "$repo" = none ] || [ -d "${repo:-.}" ] || fail "it has no folder $repo"
    owner=$(stat -c %u:%g "${top:-.}")
    [ "$owner" = 0:0 ] || find "${top:-.}" -xdev -user 0 >"$scratch/roots"
    find_origin
    [ "$origin" = "$before" ] || in_tree reset -q --hard "$origin"
    [ -z "$setup" ] || run_setup
    eval "list_hidden $hidden"
    [ -z "$plants" ] || in_python change
    [ -z "$setup" ] || commit_setup
    if [ -n "$before" ] && in_tree cat-file -e "$before" 2>/dev/null; then
        in_tree diff-tree -r --name-only "$before" HEAD | drop_bytecode "$top/"
    fi
    if [ "$owner" != 0:0 ]; then # what was just written belongs to root
        echo / >>"$scratch/roots"
        find "${top:-.}" -xdev -user 0 | grep -vxFf "$scratch/roots" | tr '\n' '\0' | xargs -0r chown -h "$owner"
    fi
}

# What comes before any removals.
open_start() {
    survey=$saved_survey
    [ -d "$survey" ] || take_survey "$scratch/survey"
    if [ -n "$commit$setup" ]; then go_to_start; else eval "list_hidden $hidden"; fi
    if [ "$history" != all ] && [ -n "$origin" ] && [ -e "$top/.git" ]; then
        [ ! -s "$scratch/new-stores" ] || related_stores <"$scratch/new-stores" >>"$survey/clones"
        empty_clones "$survey/clones"
    fi
    rm -rf "$survey"
}

top=
if [ -z "$repo" ]; then
    for place in /repo /testbed /app .; do
        if top=$(enclosing "$place"); then repo=$place && break; fi
    done
elif [ "$repo" != none ]; then
    top=$(enclosing "$repo") || true
fi
[ "$repo" = none ] || [ ! -d "$repo" ] || cd "$repo"
[ -n "$top" ] || [ "$(pwd -P)" != / ] || plants=
before=$([ -z "$top" ] || in_tree rev-parse -q --verify HEAD 2>/dev/null || true)
origin=$before # the commit that the setup starts from
saved_survey=/.confucius-survey
