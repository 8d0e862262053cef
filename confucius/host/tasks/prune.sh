# Takes from a container what the agent must not see. It runs after start.sh, as root.
export GIT_NO_REPLACE_OBJECTS=1 GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_NO_LAZY_FETCH=1
# Steps may set these for the task's own store. With a $cut, the folder $lent has all that this commit reaches,
# and $kept_refs is known. A history that is $long commits deep is not packed, since it can be lent.
cut= long=

# Naming the folder spares it git's check of ownership.
g() {
    "$git" --git-dir="$store" --work-tree="$store" -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"
}

open_store() {
    store=$1
    store=$(g rev-parse --absolute-git-dir)
    common=$(cd "$store" && cd "$(g rev-parse --git-common-dir)" && pwd -P)
    owner=$(stat -c %u:%g "$common/objects")
    echo "$common"
}

# What git rewrote now belongs to root.
close_store() {
    [ "$owner" = 0:0 ] || find "$common" -user 0 -exec chown -h "$owner" {} +
}

# One commit takes the place of all history. The old branch's name can be a hint.
flatten() {
    g update-index --clear-resolve-undo
    g update-ref --no-deref HEAD "$(g commit-tree -m Start "$(g write-tree)")"
    g for-each-ref --format='delete %(refname)' | g update-ref --no-deref --stdin
    g update-ref refs/heads/main HEAD
    g symbolic-ref HEAD refs/heads/main
}

merged_into() {
    g for-each-ref --merged "$1" --format='%(refname)' refs/heads refs/tags
}

drop_refs() {
    branch=$(g symbolic-ref -q HEAD || true)
    kept=
    if [ -n "$cut" ]; then
        kept=$kept_refs
    elif g rev-parse -q --verify HEAD >/dev/null; then
        kept=$(merged_into HEAD)
    fi
    printf '%s\n' "$kept" "${branch:-HEAD}" | grep . >"$scratch/kept"
    g for-each-ref --format='%(refname)' >"$scratch/refs"
    grep -vxFf "$scratch/kept" "$scratch/refs" | sed 's/^/delete /' >"$scratch/deletions"
    g update-ref --no-deref --stdin <"$scratch/deletions"
    g reflog expire --expire=all --all
    for section in $(g config --local --name-only --get-regexp '^(remote|branch)\..*\.' | sed 's/\.[^.]*$//' | sort -u); do
        g config --local --remove-section "$section"
    done
    for folder in "$store" "$common"; do
        (cd "$folder" && rm -rf logs ./*_HEAD AUTO_MERGE ./*_MSG ./*_EDITMSG BISECT_* rr-cache lost-found \
            rebase-merge rebase-apply sequencer info/refs refs/remotes)
    done
    for other in "$common"/worktrees/*; do
        [ "$other" = "$store" ] || rm -rf "$other"
    done
}

stop_if_long() {
    [ -n "$long" ] && [ "$(g rev-list --first-parent --count -n "$long" HEAD -- 2>/dev/null)" = "$long" ] || return 0
    echo "long history"
    exit
}

# Packs what HEAD reaches, once an image. Each start that builds on HEAD then has only its own to pack.
pack_earlier() {
    open_store "$1"
    stop_if_long
    head=$(g rev-parse -q --verify HEAD) || return 0
    g rev-list --objects --missing=allow-any HEAD >"$scratch/reached"
    pack=$(g pack-objects -q --delta-base-offset "$common/objects/pack/pack" <"$scratch/reached")
    : >"$common/objects/pack/pack-$pack.keep"
    echo "$head $pack" >"$common/objects/earlier"
    close_store
}

drop_objects() {
    head=$cut pack=none
    [ -n "$cut" ] || [ ! -f "$common/objects/earlier" ] || read -r head pack <"$common/objects/earlier"
    if [ -n "$head" ] && g merge-base --is-ancestor "$head" HEAD 2>/dev/null; then
        set -- "^$head" "^$head^{tree}"
    else
        [ -z "$cut" ] || fail "its setup went back in git's history"
        set --
        pack=none
    fi
    if [ -n "$cut" ]; then # HEAD reaches each ref's commit, so they add only tags. A walk from those is long
        g rev-list --single-worktree --objects --missing=allow-any HEAD --indexed-objects "$@" --
        g rev-list --single-worktree --objects --no-walk --filter=tree:0 --all
    else
        g rev-list --single-worktree --objects --missing=allow-any --all --indexed-objects "$@"
    fi >"$scratch/reached"
    # An image that is clean already keeps its packs, and gains no large layer.
    if [ $# = 0 ] && [ ! -s "$common/objects/info/alternates" ]; then
        g cat-file --batch-all-objects --unordered --batch-check='%(objectname)' >"$scratch/stored"
        [ "$(wc -l <"$scratch/reached")" -ne "$(wc -l <"$scratch/stored")" ] || return 0
    fi
    stop_if_long
    mkdir -p "$common/objects/pack"
    new=$(g pack-objects -q --window=0 --compression=1 --delta-base-offset "$common/objects/pack/pack" \
        <"$scratch/reached")
    find "$common/objects" ! -type d ! -name "pack-$new.*" ! -name "pack-$pack.*" -exec rm -f {} +
    rm -rf "$common"/objects/??
    if [ -n "$cut" ]; then
        mkdir -p "$common/objects/info"
        echo "$lent" >"$common/objects/info/alternates"
    fi
    if [ -f "$common/shallow" ]; then
        g cat-file --batch-check='%(objectname)' <"$common/shallow" | grep -v missing >"$scratch/shallow" || true
        cat "$scratch/shallow" >"$common/shallow"
        [ -s "$common/shallow" ] || rm "$common/shallow"
    fi
}

# prune_store FOLDER HISTORY
prune_store() {
    open_store "$1"
    [ "$2" != none ] || flatten
    drop_refs
    drop_objects
    close_store
}

# prune HISTORY: removes from the task's repository all that its HEAD and index do not reach.
prune() {
    [ -n "$top" ] || return 0
    prune_store "$top/.git" "$1"
    cut= long=
    find "$common/modules" -type d -name objects -prune 2>/dev/null >"$scratch/modules" || true
    while read -r objects; do
        [ ! -f "${objects%/*}/HEAD" ] || prune_store "${objects%/*}" earlier
    done <"$scratch/modules"
    # One that a setup changed may have its store in its own folder.
    [ ! -f "$scratch/submodules" ] || while read -r folder; do
        [ ! -d "$folder/.git" ] || prune_store "$folder/.git" earlier
    done <"$scratch/submodules"
}

# require PATTERN PATH...: fails unless one of the paths that the pattern stands for is there.
require() {
    pattern=$1
    shift
    for path; do [ ! -e "$path" ] && [ ! -L "$path" ] || return 0; done
    fail "it hides $pattern, which is not there"
}

# hide REVISIONS: deletes the hidden paths. A repository whose REVISIONS hold one loses all its history.
hide() (
    # All is noted first, since one path may lie in another.
    tr '\0' '\n' <"$scratch/hidden-paths" >"$scratch/hidden"
    : >"$scratch/tainted"
    sed 's|/[^/]*$|/|' "$scratch/hidden" | sort -u | while read -r folder; do
        enclosing "$folder" || true
    done | sort -u | while read -r top; do
        while IFS= read -r path; do
            case $path in "${top%/}"/*) printf '%s\0' "${path#"${top%/}"/}" ;; esac
        done <"$scratch/hidden" >"$scratch/inside"
        on_each ls-files -z >"$scratch/held"
        in_tree update-index -z --force-remove --stdin <"$scratch/held"
        [ -s "$scratch/held" ] || on_each rev-list -1 --full-history --ignore-missing "$1" >"$scratch/held"
        [ ! -s "$scratch/held" ] || echo "$top" >>"$scratch/tainted"
    done
    xargs -0r rm -rf <"$scratch/hidden-paths"
    drop_bytecode "" <"$scratch/hidden"
    while read -r top; do [ ! -e "$top/.git" ] || prune_store "$top/.git" none; done <"$scratch/tainted"
)

# Runs a git command on the hidden paths in the repository, which can be more than one line holds.
on_each() {
    xargs -0r "$git" -C "$top" --git-dir=.git --work-tree=. -c core.fsmonitor=false --literal-pathspecs "$@" -- \
        <"$scratch/inside"
}
