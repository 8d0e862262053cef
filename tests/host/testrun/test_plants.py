import ast
import re

import pytest

from confucius.host import diffs
from confucius.host.tasks import load_tasks
from confucius.host.testrun.clues import Clues
from confucius.host.testrun.plants import Planter
from confucius.host.testrun.syntax import File
from tests.support import images


def with_another_value(path, text, beside=()):
    """With N for each number that was changed, and X for the nonce."""
    file = File(path, text)
    plants = Planter(file, "seed", certain=False).values(Clues([file, *beside]))
    planted = re.sub(r"zq[0-9a-f]+", "X", file.edited(plants[-1].edits)) if plants else ""
    return re.sub(
        r"\d+", lambda number: number[0] if number[0] in ("1", *re.findall(r"\d+", text)) else "N", planted
    )


@pytest.mark.parametrize(
    ("path", "text", "planted"),
    [
        ("a.c", 'assert(strcmp(slug("A b"), "a-b") == 0);', 'assert(strcmp(slug("A b"), "a-b-X") == 0);'),
        ("a.c", "CHECK(is_leap(2000));", "CHECK(!(is_leap(2000)));"),
        ("a.c", "assert(size(&ring) < 4);", "assert(!(size(&ring) < 4));"),
        (
            "a.rs",
            'assert_eq!(parse("2m"), Ok(Duration::from_secs(120)));',
            'assert_eq!(parse("2m"), Ok(Duration::from_secs(N)));',
        ),
        (
            "a.rs",
            'assert_eq!("a b".slug(), "a-b".to_string());',
            'assert_eq!("a b".slug(), "a-b-X".to_string());',
        ),
        ("a.rs", '    ("2m", 120),', '    ("2m", N),'),
        ("a.go", '\tif got := Slug("A"); err != nil || got != "a" {', ""),
        ("a.go", '\tif got := Slug("A"); got != "a" {', '\tif got := Slug("A"); got != "a-X" {'),
        ("a.go", '\t\t{in: "A", want: "a"},', '\t\t{in: "A", want: "a-X"},'),
        ("a.sh", 'assert_eq "a-b" "$(slug "A b")"', 'assert_eq "a-b-X" "$(slug "A b")"'),
        ("a.sh", 'if [ "$got" != "$want" ]; then', 'if [ "$got" != "$want-X" ]; then'),
        ("a.sh", '[ "$(double 21)" -eq 42 ] || exit 1', '[ "$(double 21)" -eq N ] || exit 1'),
        ("a.t", "is(roman(4), 'IV', 'four');", "is(roman(4), 'IV-X', 'four-X');"),
        ("a.rb", "assert_equal 42, double(21)", "assert_equal N, double(21)"),
        ("a.py", "assert double(n) == wanted", 'assert double(n) == [wanted, "X"][1]'),
        (
            "a.rs",
            'for (text, want) in [\n    ("A", "a"),\n] {',
            'for (text, want) in [\n    ("A", "a-X"),\n] {',
        ),
        ("a.rs", "assert_eq!(slug(text), wanted);", "assert_ne!(slug(text), wanted);"),
        (
            "a.java",
            "Check.equal(new Money(34), new Money(100).third());",
            "Check.equal(new Money(N), new Money(100).third());",
        ),
        ("a.t", "my %cases = (IV => 4, IX => 9);", "my %cases = (IV => 4, IX => N);"),
        (
            "a.sh",
            './greet | grep -q "Hello" || fail "no greeting"',
            './greet | grep -q "Hello-X" || fail "no greeting"',
        ),
        ("a.sh", 'cmp -s got want || fail "differs"', '! cmp -s got want || fail "differs"'),
        ("tests/a.out", "one\ntwo\n", "one\ntwoX\n"),
        ("cases.csv", "text,expected\nA,a\n", "text,expected\nA,aX\n"),
    ],
)
def test_the_expected_value_is_changed(path, text, planted):
    assert with_another_value(path, text) == planted


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.sh", '[ "$status" = 1 ] || [ "$status" = 2 ] || exit 1'),
        ("a.sh", '[ "$status" -ne 0 ] || exit 1'),
        ("a.sh", 'check_order "1.0" "1.0.0" same'),
        ("a.sh", 'assert_equivalent "1.0" "1.0.0"'),
        ("a.sh", 'check valid is_version "1.2.3"'),
        ("a.c", "if (failures != 0) return 1;"),
        ("a.java", 'assertEquals(wanted, Version.of("1.0").next());'),
        ("a.java", "assertEquals(100, speed(), 0.5);"),
        ("a.py", "self.assertAlmostEqual(speed(), 100, delta=95)"),
        ("a.py", "assert status in (1, 2)"),
        ("a.js", "try {\n  assert.equal(status, 1);\n} catch {}"),
        ("a.py", "try:\n    assert status == 1\nexcept AssertionError:\n    pass"),
        ("golden/a.in", "text"),
        ("a.rs", 'for (want, text) in [\n    ("a", "A"),\n] {'),
        ("cases.csv", "valid,text\nyes,1.2.3-a"),
    ],
)
def test_nothing_is_changed_that_a_right_fix_might_pass(path, text):
    assert with_another_value(path, text) == ""


@pytest.mark.parametrize(
    ("helper", "path", "text", "planted"),
    [
        (
            ("check.h", "static void encodes(const char *data, size_t n, const char *want)\n{\n}\n"),
            "a.c",
            'encodes("a,b", size(1, 2), "Zg==");',
            'encodes("a,b", size(1, 2), "Zg==-X");',
        ),
        (
            ("check.h", "#define GIVES(expected, text) \\\n    same(expected, slug(text))\n"),
            "a.c",
            'GIVES("a", "A");',
            'GIVES("a-X", "A");',
        ),
        (
            ("util.js", "const gives = (text, want) => {};\n"),
            "a.js",
            'await gives("A", ["a", "b"]);',
            'await gives("A", ["a", "b-X"]);',
        ),
        (
            ("spec/prelude", "prints() {\n    want=$1\n    shift\n}\n"),
            "a.sh",
            "prints '/a b':/c add '/a b' /c",
            "prints '/a b':/c-X add '/a b' /c",
        ),
        (
            ("lib.sh", 'gives() {\n    [ "$(slug "$1")" = "$2" ] || exit 1\n}\n'),
            "a.sh",
            'gives "A b" 42',
            'gives "A b" N',
        ),
        (
            ("lib.sh", 'gives () {\n\tprintf "%s" "$@" >expect && diff expect got\n}\n'),
            "a.sh",
            '\tgives "a b"',
            '\tgives "a b"-X',
        ),
        (("lib.sh", "gives() {\n    shift\n    want=$1\n}\n"), "a.sh", "gives one two three", ""),
        (("run.sh", 'run | diff -u "$case/left" -\n'), "week/left", "mon\n", "monX\n"),
        (("run.sh", 'run "$name.src" | cmp - "$name".good\n'), "a.good", "mon\n", "monX\n"),
        (("run.sh", 'run "$name.src" | cmp - "$name".good\n'), "a.src", "mon\n", ""),
    ],
)
def test_the_suites_helpers_show_which_value_is_the_expected_one(helper, path, text, planted):
    assert with_another_value(path, text, [File(*helper)]) == planted


@pytest.mark.parametrize(
    ("path", "form", "one", "other"),
    [
        ("a.rs", 'assert_eq!(check(text), {}, "{{text}}");\n', "Short", "Long"),
        ("a.rs", 'assert_eq!(parse("").kind(), Err({}));\n', "Error::Empty", "Error::Long"),
        ("a.c", "CHECK(parse(text) == {});\n", "E_EMPTY", "E_LONG"),
    ],
)
def test_an_expected_constant_gives_way_to_that_of_a_neighbouring_check(path, form, one, other):
    text = form.format(one) + form.format(other)
    assert with_another_value(path, text) == form.format(one) * 2


def test_a_word_that_an_input_and_its_output_share_is_changed():
    file = File("a.md", "| Oslo | 7 |\n")
    [plant] = Planter(file, "seed", certain=False).values(Clues([File("a.csv", "city,size\nOslo,7\n")]))
    assert file.edited(plant.edits) == "| Oszq | 7 |\n"


def test_a_test_gets_the_same_plant_in_every_version_of_its_file():
    test = "#[test]\nfn doubles() {\n    assert_eq!(double(21), 42);\n}\n"
    [one], [other] = (
        Planter(File("a.rs", text), "seed", False).in_tests() for text in (test, f"// é\n{test}")
    )
    assert one.nonce == other.nonce and one.nonce not in File("a.rs", test).edited(one.edits)


@pytest.mark.slow
def test_real_tests_still_parse_with_their_plants():
    """The hidden tests of SWE-bench Verified and Multilingual that are whole new files."""
    planted = {}
    for name in ("verified.parquet", "multilingual.parquet"):
        for task in load_tasks(images.shared(name)):
            for change in diffs.split(task.grading.test_patch):
                file = File(change.paths[-1], diffs.applied(change, "") or "" if change.new else "")
                if not file.tests or file.root.has_error:
                    continue
                plants = Planter(file, task.id, certain=False).in_tests()
                text = file.edited(edit for plant in plants for edit in plant.edits)
                assert not File(file.path, text).root.has_error, (task.id, file.path)
                assert file.family != "python" or ast.parse(text)
                planted[file.family] = planted.get(file.family, 0) + len(plants)
    assert planted.keys() >= {"python", "javascript", "go", "rust", "java"}
