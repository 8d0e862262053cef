# Prints lt, eq or gt.
version_cmp() {
  a=${1#v} b=${2#v}
  if [ "$a" = "$b" ]; then
    echo eq
  elif [ "$(printf '%s\n' "$a" "$b" | LC_ALL=C sort | head -n 1)" = "$a" ]; then
    echo lt
  else
    echo gt
  fi
}

version_major() {
  set -- "${1#v}"
  echo "${1%%.*}"
}
