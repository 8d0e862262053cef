# Source this from your profile. Each function prints a new list, as in PATH=$(path_add "$PATH" ~/bin).

path_has() {
    case $1 in
        *"$2"*) return 0 ;;
    esac
    return 1
}

path_add() {
    if path_has "$1" "$2"; then
        printf '%s\n' "$1"
    else
        printf '%s\n' "$2${1:+:$1}"
    fi
}
