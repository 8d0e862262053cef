expect() {
  want=$1
  shift
  got=$("$@")
  if [ "$got" != "$want" ]; then
    echo "$*: wanted '$want', got '$got'" >&2
    exit 1
  fi
}

. lib/version.sh
