#!/bin/sh
# The container's entry point: finds the unpacked bundle, unpacks it if need be, and becomes the agent.
#
# The model's commands get this process's environment. So only CONFUCIUS_* is exported, and every other
# variable here starts with cf_, lest it overwrite one that the image exports.

fail() {
    printf 'confucius: %s\n' "$1" >&2
    exit 1
}

# Runs its arguments with the usual programs in reach, whatever the image's PATH is. Only in a subshell.
with_tools() {
    PATH=${PATH:+$PATH:}/usr/bin:/bin
    "$@"
}

# interpreter RUNTIME NAME ARGUMENT...: becomes the runtime's Python, on its own libc if it has one.
interpreter() {
    cf_top=$1 cf_name=$2
    shift 2
    set -- "$cf_top/bin/$cf_name" -I -S -B -X utf8 "$@"
    [ -e "$cf_top/glibc/ld.so" ] &&
        exec "$cf_top/glibc/ld.so" --inhibit-cache --library-path "$cf_top/glibc:$cf_top/lib" "$@"
    exec "$@"
}

# The CPU type, then each file's size and date: a cheap way to notice that one was replaced.
describe() {
    uname -m || echo x86_64
    stat -L -c %s-%Y "$cf_pex" "$cf_env"
} 2>/dev/null

content_hash() {
    for cf_program in sha256sum md5sum cksum; do
        command -v $cf_program >/dev/null && break
    done
    set -- $(cat "$cf_pex" "$cf_env" | $cf_program)
    printf %.16s "$1"
}

is_ready() {
    [ -f "$1/start" ] && [ -x "$1/bin/confucius" ]
}

# unpack PLACE: makes PLACE/$cf_hash, whole or not at all. Status 2: this place will not do. 1: none will.
unpack() {
    umask 022
    mkdir -p "$1" 2>/dev/null && [ -w "$1" ] || return 2
    # The lock only saves work, and ends with its holder. Without it, the first to finish wins the rename.
    if { command exec 9<"$1" && flock 9; } 2>/dev/null; then
        is_ready "$1/$cf_hash" && return
        cf_partial=$1/.partial
        rm -rf "$cf_partial" 2>/dev/null
    fi
    if [ -z "$cf_partial" ] || ! mkdir "$cf_partial" 2>/dev/null; then
        cf_partial=$(mktemp -d "$1/.partial-XXXXXX" 2>/dev/null) || return 2
    fi
    fill "$1"
    set -- $?
    rm -rf "$cf_partial"
    return "$1"
}

fill() {
    # A noexec mount, as Docker's /dev/shm and --tmpfs are, would take the files and then not run them.
    { echo '#!/bin/sh' >"$cf_partial/probe" && chmod +x "$cf_partial/probe" && "$cf_partial/probe"; } \
        2>/dev/null || return 2
    rm "$cf_partial/probe"
    command -v tar >/dev/null && command -v gzip >/dev/null ||
        give_up "This image has no tar and gzip to unpack the bundle. Mount a workspace that build.sh made." ||
        return
    if ! cf_said=$(tar -xzof "$cf_env" -C "$cf_partial" 2>&1); then
        is_full || give_up "$cf_env is not a whole tar.gz archive. Copy it again, or run build.sh."
        return $(($? ? 1 : 2))
    fi
    (interpreter "$cf_partial" python -c '') 2>/dev/null ||
        give_up "The Python in $cf_env does not run on this image. Use build.sh, which adds a libc to it." ||
        return
    if ! cf_said=$(interpreter "$cf_partial" python -c '
import sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as pex:
    exec(pex.read(min((n for n in pex.namelist() if n.endswith("confucius/unpack.py")), key=len)))
' "$cf_pex" "$cf_partial" "$1/$cf_hash" 2>&1); then
        is_full || give_up "$cf_pex could not be unpacked (${cf_said##*"$cf_newline"}). Copy it again, or run build.sh."
        return $(($? ? 1 : 2))
    fi
}

is_full() {
    case $cf_said in *"No space"* | *"uota exceeded"* | *"short write"* | *"Wrote only"*) return 0 ;; esac
    return 1
}

give_up() {
    (fail "$1")
}

# Notes which runtime the two files hold, so that later starts need not read them.
remember() {
    [ -n "$cf_stamp" ] && cf_note=$(mktemp "$1/.current-XXXXXX") &&
        echo "$cf_hash $cf_stamp" >"$cf_note" && chmod 644 "$cf_note" && mv -f "$cf_note" "$1/current"
} 2>/dev/null

find_or_unpack() {
    [ -r "$cf_pex" ] && [ -r "$cf_env" ] ||
        fail "$cf_workspace has no readable app.pex and cf_env.tar.gz. Run build.sh, and mount its workspace."
    cf_hash=$(with_tools content_hash)
    [ -n "$cf_hash" ] || fail "This image has no sha256sum to identify the bundle. Mount a workspace that build.sh made."
    set -- "$cf_workspace/.runtime" "${TMPDIR:-/tmp}/.confucius" /var/tmp/.confucius /dev/shm/.confucius
    [ -n "$CONFUCIUS_OUT" ] && set -- "$@" "$CONFUCIUS_OUT/.runtime"
    # As process 1, a shell would otherwise sit out `docker stop`.
    trap 'exit 143' TERM
    trap 'exit 130' INT
    for cf_place; do
        cf_runtime=$cf_place/$cf_hash
        if ! is_ready "$cf_runtime"; then
            (with_tools unpack "$cf_place") >&2 &
            wait $!
            case $? in 0) ;; 1) exit 1 ;; *) continue ;; esac
        fi
        (with_tools remember "$cf_place")
        return 0
    done
    fail "Found no folder with 300 MB free where the bundle may be unpacked and run (tried $*). \
Mount a workspace that build.sh made, or add --tmpfs /tmp:exec."
}

cf_newline='
'
cf_partial=
case $0 in */*) cf_workspace=${0%/*} ;; *) cf_workspace=. ;; esac
case $cf_workspace in /* | '') ;; *) cf_workspace=$(CDPATH='' cd -- "$cf_workspace" && pwd) ;; esac
case $cf_workspace in *[:\;]*) fail "The loader cannot use a path with : or ; in it. Move $cf_workspace." ;; esac
cf_pex=$cf_workspace/app.pex cf_env=$cf_workspace/cf_env.tar.gz

cf_facts=$(with_tools describe)
cf_cpu=${cf_facts%%"$cf_newline"*}
[ "$cf_cpu" = x86_64 ] ||
    fail "The bundle runs on x86-64, and this container is $cf_cpu. Use an x86-64 image, with --platform linux/amd64."
cf_stamp=
for cf_word in ${cf_facts#"$cf_cpu"}; do cf_stamp=${cf_stamp:+$cf_stamp }$cf_word; done

cf_hash= cf_known=
[ -r "$cf_workspace/.runtime/current" ] && read -r cf_hash cf_known <"$cf_workspace/.runtime/current"
cf_runtime=$cf_workspace/.runtime/$cf_hash
[ -n "$cf_stamp" ] && [ "$cf_stamp" = "$cf_known" ] && is_ready "$cf_runtime" || find_or_unpack

export CONFUCIUS_WORKSPACE="${cf_workspace:-/}" CONFUCIUS_RUNTIME="$cf_runtime"
interpreter "$cf_runtime" confucius "$cf_runtime/start" "$@"
