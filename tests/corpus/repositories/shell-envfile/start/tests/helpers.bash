assert_equal() {
  [[ $1 == "$2" ]] || { echo "  expected <$1>, got <$2>"; exit 1; }
}

load_lines() {
  local file
  file=$(mktemp)
  printf '%s\n' "$@" >"$file"
  envfile::load "$file"
  rm "$file"
}
