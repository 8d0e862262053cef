# shellcheck shell=bash

envfile::unquote() {
  case $1 in
    \"*\" | \'*\') printf '%s' "${1:1:${#1}-2}" ;;
    *) printf '%s' "$1" ;;
  esac
}

envfile::load() {
  local line
  [[ -r $1 ]] || { echo "envfile: cannot read $1" >&2; return 1; }
  while IFS= read -r line || [[ -n $line ]]; do
    line=${line%%#*}
    [[ $line =~ ^(export\ +)?([A-Za-z_][A-Za-z0-9_]*)=(.*[^\ ])?\ *$ ]] || continue
    export "${BASH_REMATCH[2]}=$(envfile::unquote "${BASH_REMATCH[3]}")"
  done <"$1"
}
