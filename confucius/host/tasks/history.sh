# What history.py asks of a throwaway container of the task's own image. It runs after prune.sh.
open_store "$top/.git" >/dev/null

# describe COMMIT: its first parents, oldest first, and the refs that it may keep.
describe() {
    g rev-list --first-parent --reverse "$1" --
    merged_into "$1" >"$scratch/merged"
    sed 's/^/keeps /' "$scratch/merged"
}

# list_objects TIP [^BASE]. A commit graph, which only some images have, could change the list.
list_objects() {
    g -c core.commitGraph=false rev-list --objects --missing=allow-any "$@" -- >"$scratch/objects"
}

name_pack() {
    list_objects "$@"
    cut -d ' ' -f 1 "$scratch/objects" >"$scratch/ids"
    LC_ALL=C sort -u -o "$scratch/ids" "$scratch/ids"
    echo "named $(g hash-object --stdin <"$scratch/ids")"
}

# Many objects have lost the base of their delta to another pack. New deltas make it a third of the size.
make_pack() {
    list_objects "$@"
    g pack-objects -q --stdout --window=10 --window-memory=256m --delta-base-offset <"$scratch/objects"
}
