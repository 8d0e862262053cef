test_hash_inside_a_word() {
  load_lines 'PASSWORD=abc#123' 'URL=/docs#install'
  assert_equal 'abc#123' "$PASSWORD"
  assert_equal '/docs#install' "$URL"
}

test_hash_first_in_a_value() {
  load_lines 'COLOR=#ff8800' 'ROOM="#general"'
  assert_equal '#ff8800' "$COLOR"
  assert_equal '#general' "$ROOM"
}

test_hash_in_a_value_and_a_comment() {
  load_lines 'TRACK=c#4 # not d#4' '#TRACK=off'
  assert_equal 'c#4' "$TRACK"
}
