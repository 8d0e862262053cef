# Seals the other git stores that hold the task's repository: clones, mirrors, worktrees, caches and bundles.
# A clone is named by its .git, and a bare one by its folder.

# in_store STORE ARGUMENT...
in_store() (
    store=$1
    shift
    GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_NO_LAZY_FETCH=1 GIT_NO_REPLACE_OBJECTS=1 \
        "$git" --git-dir="$store" -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"
)

ours() {
    in_store "$top/.git" "$@"
}

common_folder() {
    (cd "$(in_store "$1" rev-parse --absolute-git-dir)" && cd "$(in_store . rev-parse --git-common-dir)" && pwd -P)
}

tip_of() {
    in_store "$1" rev-parse -q --verify 'HEAD^{commit}' 2>/dev/null || in_store "$1" rev-list -1 --all 2>/dev/null
}

# is_related STORE COMMIT: by a commit that they share, or else by most of their files.
is_related() {
    ours merge-base "$2" "$origin" >/dev/null 2>&1 && return
    in_store "$1" merge-base "$2" "$origin" >/dev/null 2>&1 && return
    ours ls-tree -r "$origin" >"$scratch/our-files"
    in_store "$1" ls-tree -r "$2" >"$scratch/their-files" 2>/dev/null || return 1
    shared=$(sort "$scratch/our-files" "$scratch/their-files" | uniq -d | wc -l)
    [ $((2 * shared)) -gt "$(wc -l <"$scratch/our-files")" ] && [ $((2 * shared)) -gt "$(wc -l <"$scratch/their-files")" ]
}

is_related_bundle() {
    head -c 16 "$1" | grep -aq '^# v[0-9] git bundle' || return 1
    rm -rf "$scratch/unbundled"
    in_store "$scratch/unbundled" init -q --bare --template=
    echo "$our_store/objects" >"$scratch/unbundled/objects/info/alternates"
    for tip in $(in_store "$scratch/unbundled" bundle unbundle "$1" 2>/dev/null | cut -d ' ' -f 1); do
        is_related "$scratch/unbundled" "$tip" && return
    done
    return 1
}

# Of the files named on stdin, prints the store of each that is a related one's.
related_stores() {
    our_store=$(common_folder "$top/.git")
    while read -r store; do
        store=${store%/HEAD}
        case $store in "${top%/}/.git" | "$our_store"/*) continue ;; esac
        case $store in "$top"/*) [ -z "$(in_tree --literal-pathspecs ls-files -- "${store%/.git}")" ] || continue ;; esac
        if [ -f "$store" ] && [ "${store##*/}" != .git ]; then
            ! is_related_bundle "$store" || echo "$store"
        elif [ -d "$store/objects" ] || [ "${store##*/}" = .git ]; then
            ! { tip=$(tip_of "$store") && [ -n "$tip" ] && is_related "$store" "$tip"; } || echo "$store"
        fi
    done
}

find_clones() {
    [ -n "$origin" ] || return 0
    set --
    for mount in /proc /sys /dev "$scratch" $(tr '\0' '\n' <"$scratch/mounts"); do set -- "$@" -path "$mount" -o; done
    find / \( "$@" -name .git \) -prune -name .git -print -o \( -name HEAD -o -name '*.bundle' -o -name '*.bdl' \) \
        -type f -print 2>/dev/null | related_stores
}

is_hidden() {
    tr '\0' '\n' <"$scratch/hidden-paths" | while read -r path; do
        case $1/ in "$path"/*) echo yes ;; esac
    done | grep -q yes
}

# A setup may itself have gone back in the history.
is_earlier() {
    ours merge-base --is-ancestor "$1" "$origin" 2>/dev/null && ours merge-base --is-ancestor "$1" HEAD
}

# Notes what each listed clone has, and deletes the files of those that are not from before the start.
# The task's own store is still whole, so it can tell.
empty_clones() {
    sort -u "$1" | while read -r store; do
        [ -e "$store" ] && ! is_hidden "$store" || continue
        if [ -f "$store" ] && [ "${store##*/}" != .git ]; then
            rm "$store"
            continue
        fi
        tip=$(tip_of "$store") || tip=
        branch=$(in_store "$store" symbolic-ref -q HEAD) || branch=HEAD
        if [ "${store##*/}" != .git ]; then
            files=none
        elif [ "$tip" != "$origin" ] && is_earlier "$tip"; then
            files=kept
        else
            files=ours
            (cd "${store%.git}" && in_store .git ls-files -z | xargs -0r rm -f -- 2>/dev/null) || true
        fi
        echo "$files ${tip:-none} $branch $(stat -c %u:%g "$store") $store"
    done >"$scratch/clones"
}

# Makes each anew as a store that borrows all its objects from the task's, which has been pruned by now.
refill_clones() {
    [ -s "$scratch/clones" ] || return 0
    our_store=$(common_folder "$top/.git")
    while read -r files tip branch owner store; do
        [ "$files" != ours ] && ours cat-file -e "$tip" 2>/dev/null || tip=$(ours rev-parse HEAD)
        index=$scratch/index
        if [ "$(common_folder "$store" 2>/dev/null)" != "$our_store" ] || [ -f "$store" ]; then
            renew_store
            index=$store/index
        fi
        [ "$files" = none ] || (
            export GIT_INDEX_FILE="$index"
            cd "${store%.git}" && in_store "$store" --work-tree=. read-tree "$tip"
            [ "$files" = kept ] || in_store "$store" --work-tree=. checkout-index -afu
        )
        [ "$files" != ours ] || find "${store%.git}" -xdev -name '*.py[co]' -path '*/__pycache__/*' -exec rm -f {} +
        [ "$owner" = 0:0 ] || find "${store%.git}" -xdev -user 0 -exec chown -h "$owner" {} +
        echo "$store"
    done <"$scratch/clones"
}

renew_store() {
    in_store "$store" show-ref >"$scratch/their-refs" 2>/dev/null || true
    [ ! -f "$store" ] || rm "$store"
    [ ! -d "$store" ] || find "$store" -mindepth 1 -maxdepth 1 ! -name config ! -name hooks -exec rm -rf {} +
    if [ "$files" = none ]; then set -- --bare "$store"; else set -- "${store%.git}"; fi
    GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null "$git" init -q --template= "$@"
    echo "$our_store/objects" >"$store/objects/info/alternates"
    [ ! -f "$our_store/shallow" ] || cp "$our_store/shallow" "$store"
    ours cat-file --batch-check='%(objectname) %(rest)' <"$scratch/their-refs" | grep ' refs/' |
        sed 's/\(.*\) \(.*\)/update \2 \1/' | in_store "$store" update-ref --stdin
    [ "$branch" = HEAD ] || in_store "$store" symbolic-ref HEAD "$branch"
    in_store "$store" update-ref --no-deref "$branch" "$tip"
}
