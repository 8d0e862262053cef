test_plain_values() {
  load_lines 'A=1' 'export B=two words' 'EMPTY='
  assert_equal '1|two words|' "$A|$B|$EMPTY"
}

test_quotes_are_removed() {
  load_lines 'A="x y"' "B='\$HOME'"
  assert_equal 'x y|$HOME' "$A|$B"
}

test_comments() {
  load_lines '# GONE=1' 'PORT=80 # the default'
  assert_equal '|80' "${GONE-}|$PORT"
}

test_command_sees_the_values() {
  assert_equal hello "$(bin/with-env <(echo GREETING=hello) printenv GREETING)"
}
