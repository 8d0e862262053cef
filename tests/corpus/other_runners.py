"""Small tasks in Rust, JavaScript, C, shell, Java and Perl, each judged by its command's exit status.

repositories/<task>/start is the repository. The files of repositories/<task>/hidden make its test patch.
"""

from pathlib import Path

from tests.support import images, languages
from tests.support.tasks import diff

REPOSITORY = "/testbed"
FOLDER = Path(__file__).parent / "repositories"


def _files(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in paths}


def _row(task, base, statement, command, fix):
    sources, hidden = _files(FOLDER / task / "start"), _files(FOLDER / task / "hidden")
    path, old, new = fix
    test_patch = "".join(diff(name, text, sources.get(name)) for name, text in hidden.items())
    return {
        "problem_statement": statement,
        "image": images.derive(base, repository=REPOSITORY, sources=sources, workdir=REPOSITORY),
        "test_command": command,
        "patch": diff(path, sources[path].replace(old, new), sources[path]),
        **({"test_patch": test_patch} if hidden else {}),
    }


OWN = {
    "cargo-durations": lambda: _row(
        "cargo-durations",
        languages.rust(),
        'parse("1h30m") gives 30 minutes. All the parts of a duration should be added up.',
        "cargo test --offline",
        ("src/lib.rs", "total = number", "total += number"),
    ),
    "cargo-spans": lambda: _row(
        "cargo-spans",
        languages.rust(),
        "`busy 9-17 12-13` prints 9-13: a span inside another cuts it short. The test `nested` shows it.",
        "cargo test --offline",
        ("crates/spans/src/lib.rs", "last.1 = span.1", "last.1 = last.1.max(span.1)"),
    ),
    "node-query": lambda: _row(
        "node-query",
        languages.node(),
        "parse('tag=a&tag=b') keeps only the last value. A repeated key should give an array of them all.",
        "node --test",
        (
            "lib/parse.js",
            "] = value",
            "] = Object.hasOwn(result, key) ? [].concat(result[key], value) : value",
        ),
    ),
    "npm-table": lambda: _row(
        "npm-table",
        languages.node(),
        'A comma inside quotes, as in "709,000", starts a new column. It should stay in its cell.',
        "npm test",
        ("src/csv.js", 'split(",")', 'split(/,(?=(?:[^"]*"[^"]*")*[^"]*$)/)'),
    ),
    "make-ring": lambda: _row(
        "make-ring",
        languages.gcc(),
        "After a push to a full ring, values come out in the wrong order. The oldest left should be first.",
        "make check",
        (
            "src/ring.c",
            "r->count++;\n",
            "r->count++;\n    else\n        r->head = (r->head + 1) % r->capacity;\n",
        ),
    ),
    "make-wrap": lambda: _row(
        "make-wrap",
        languages.gcc(),
        "wrap breaks lines of UTF-8 text too early, because it counts bytes. It should count characters.",
        "make test",
        (
            "wrap.c",
            "len = strlen(word);",
            "len = 0;\n\t\tfor (char *p = word; *p; p++)\n\t\t\tlen += (*p & 0xC0) != 0x80;",
        ),
    ),
    "shell-versions": lambda: _row(
        "shell-versions",
        images.debian(),
        "`bin/latest 1.9.0 1.10.0` prints 1.9.0. Each part of a version should be compared as a number.",
        "./run-tests",
        ("lib/version.sh", "sort |", "sort -t. -k1,1n -k2,2n -k3,3n |"),
    ),
    "java-money": lambda: _row(
        "java-money",
        languages.java(),
        "Splitting 1.00 three ways loses a cent. The cents left over should go one each to the first shares.",
        "./build.sh test",
        (
            "src/shop/Money.java",
            "cents / ways",
            "Math.floorDiv(cents, ways) + (i < Math.floorMod(cents, ways) ? 1 : 0)",
        ),
    ),
    # Debian's git brings Perl and prove with it.
    "perl-roman": lambda: _row(
        "perl-roman",
        images.debian(),
        "from_roman('IV') returns 6. A numeral that stands before a larger one should be subtracted.",
        "prove -l",
        (
            "lib/Text/Roman.pm",
            "$_ for @values;",
            "$values[$_] < ($values[$_ + 1] // 0) ? -$values[$_] : $values[$_] for 0 .. $#values;",
        ),
    ),
    "cargo-isbn": lambda: _row(
        "cargo-isbn",
        languages.rust(),
        'check("080442957X") gives BadCharacter. An ISBN-10 may end in X or x, which stands for ten.',
        "cargo test --offline",
        (
            "src/ten.rs",
            "None =>",
            "None if weight == 1 && matches!(c, 'X' | 'x') => 10,\n            None =>",
        ),
    ),
    "cargo-hexdump": lambda: _row(
        "cargo-hexdump",
        languages.rust(),
        "The text of a short last row starts too far left. Pad its hex with spaces to that of a full row.",
        "cargo test --offline",
        ("src/row.rs", '{hex}|{text}|", index * width', '{hex:1$}|{text}|", index * width, 3 * width'),
    ),
    "node-lru": lambda: _row(
        "node-lru",
        languages.node(),
        "The cache drops entries that were just read. get() should make an entry the most recently used.",
        "node --test",
        (
            "src/cache.js",
            "return this.#entries.get(key);",
            "const value = this.#entries.get(key);\n"
            "    if (this.has(key)) this.set(key, value);\n    return value;",
        ),
    ),
    "node-retry": lambda: _row(
        "node-retry",
        languages.node(),
        "When every attempt fails, retry() resolves to undefined. It should reject with the last error.",
        "node --test",
        ("retry.js", "await sleep(", "if (attempt === attempts) throw error;\n      await sleep("),
    ),
    "make-base64": lambda: _row(
        "make-base64",
        languages.gcc(),
        'b64_encode gives "Zg" for "f", which strict decoders refuse. It should pad with =, as in "Zg==".',
        "make test",
        ("lib/b64.c", "    out[n] = 0;", "    while (n % 4)\n        out[n++] = '=';\n    out[n] = 0;"),
    ),
    "make-ini": lambda: _row(
        "make-ini",
        languages.gcc(),
        "`iniget url` misses the line `url = /find?q=1`. A value should be able to hold equals signs.",
        "make check",
        ("ini.c", "strrchr", "strchr"),
    ),
    "shell-paths": lambda: _row(
        "shell-paths",
        images.debian(),
        "`path_add /usr/bin /bin` does not add /bin. Only a whole entry should count as being in the list.",
        "sh spec/all",
        ("paths.sh", 'case $1 in\n        *"$2"*)', 'case :$1: in\n        *:"$2":*)'),
    ),
    "shell-rotate": lambda: _row(
        "shell-rotate",
        images.debian(),
        "rotate loses old logs: after a few runs app.log.2 is missing. It should keep the last KEEP in order.",
        "ci/test.sh",
        ("bin/rotate", "seq 1 $((keep - 1))", "seq $((keep - 1)) -1 1"),
    ),
    "cargo-wildcard": lambda: _row(
        "cargo-wildcard",
        languages.rust(),
        "`*.gz` does not match backup.tar.gz. A star should take as many characters as the match needs.",
        "cargo test --offline",
        (
            "src/matcher.rs",
            ".find(|&at| accepts(rest[0], text[at]))\n            .is_some_and(",
            ".filter(|&at| accepts(rest[0], text[at]))\n            .any(",
        ),
    ),
    "cargo-calc": lambda: _row(
        "cargo-calc",
        languages.rust(),
        "`calc 10 - 3 - 2` prints 9. Operators of equal precedence should apply from left to right.",
        "cargo test --offline",
        ("src/eval.rs", "self.expr(power(op))", "self.expr(power(op) + 1)"),
    ),
    "node-settings": lambda: _row(
        "node-settings",
        languages.node(),
        "Setting server.tls.enabled loses server.tls.minVersion. Objects should merge alike at every depth.",
        "node --test",
        ("src/merge/merge.js", "{ ...base[key], ...value }", "merge(base[key], value)"),
    ),
    "node-router": lambda: _row(
        "node-router",
        languages.node(),
        "/users/ann%20lee gives the name 'ann%20lee'. Parameters should be percent-decoded, if well formed.",
        "node --test",
        ("lib/match.js", "] = given[i]", "] = require('node:querystring').unescape(given[i])"),
    ),
    "make-dates": lambda: _row(
        "make-dates",
        languages.gcc(),
        "date_parse accepts 1900-02-29. A year that ends a century is a leap year only if 400 divides it.",
        "make check",
        ("src/year.c", "year % 4 == 0", "year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)"),
    ),
    "make-detab": lambda: _row(
        "make-detab",
        languages.gcc(),
        "Columns do not line up after detab. A tab should reach only as far as the next tab stop.",
        "make regress",
        ("detab.c", "n = width;", "n = width - col % width;"),
    ),
    "shell-envfile": lambda: _row(
        "shell-envfile",
        images.debian(),
        "PASSWORD=abc#123 loads as abc. A # should start a comment only first in a line or after a space.",
        "bash scripts/test",
        ("lib/envfile.bash", "${line%%#*}", "${line%% #*}"),
    ),
    "shell-dupes": lambda: _row(
        "shell-dupes",
        images.debian(),
        "dupes cuts a file's name short at its first space. It should print the whole name.",
        "t/all.sh",
        ("dupes", "sum path rest;", "sum path;"),
    ),
}
