"""Running tests in a box: the steps, the witness, the plants and the datasets' own parsers."""
