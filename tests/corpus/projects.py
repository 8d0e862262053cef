"""The tasks that the corpus's patches are for: the ten real ones, and small ones such as users write."""

from tests.corpus import other_runners
from tests.support import images, languages
from tests.support.tasks import TEN, diff, swebench_rows

REPOSITORY = other_runners.REPOSITORY

PRICES = {
    ".gitignore": "__pycache__/\n.pytest_cache/\n",
    "pyproject.toml": (
        '[project]\nname = "prices"\nversion = "1.0"\n\n'
        '[tool.pytest.ini_options]\ntestpaths = ["tests"]\npythonpath = ["."]\n'
    ),
    "README.md": "# prices\n",
    "prices/__init__.py": "from prices.discounts import discounted, total\n",
    "prices/discounts.py": (
        "def discounted(cents, percent):\n    return cents - percent\n\n\n"
        "def total(items):\n    return sum(items)\n"
    ),
    "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef basket():\n    return [100, 250]\n",
    "tests/test_prices.py": (
        "from prices import discounted, total\n\n\n"
        "def test_discount():\n    assert discounted(200, 10) == 180\n\n\n"
        "def test_total(basket):\n    assert total(basket) == 350\n"
    ),
}
PRICES_HIDDEN = (
    "from prices import discounted\n\n\n"
    "def test_half():\n    assert discounted(500, 50) == 250\n\n\n"
    "def test_free():\n    assert discounted(70, 100) == 0\n"
)

SLUGS = {
    ".gitignore": "__pycache__/\n",
    "slugs/__init__.py": (
        'def slug(title):\n    return title.lower().replace(" ", "-")\n\n\n'
        "def is_slug(text):\n    return text == slug(text)\n"
    ),
    "tests/__init__.py": "",
    "tests/test_slugs.py": (
        "import unittest\n\nfrom slugs import is_slug, slug\n\n\nclass SlugTest(unittest.TestCase):\n"
        '    def test_spaces(self):\n        self.assertEqual(slug(" A  b "), "a-b")\n\n'
        '    def test_is_slug(self):\n        self.assertTrue(is_slug("a-b"))\n'
    ),
}
SLUGS_HIDDEN = (
    "import unittest\n\nfrom slugs import slug\n\n\nclass HiddenTest(unittest.TestCase):\n"
    '    def test_tabs(self):\n        self.assertEqual(slug("One\\t two"), "one-two")\n'
)

MEDIAN = {
    ".gitignore": "__pycache__/\n",
    "averages.py": "def median(values):\n    return values[len(values) // 2]\n",
    "expected.json": "[[[3, 1, 2], 2], [[4, 1, 3, 2], 2.5]]\n",
    "verify.py": (
        "import json\n\nfrom averages import median\n\n"
        'for values, expected in json.load(open("expected.json")):\n'
        "    assert median(values) == expected, values\n"
        'print("all right")\n'
    ),
}

CLAMP = {
    "go.mod": "module example.com/clamp\n\ngo 1.21\n",
    "clamp.go": (
        "package clamp\n\n// Clamp keeps n between low and high.\nfunc Clamp(n, low, high int) int {\n"
        "\tif n < low {\n\t\treturn low\n\t}\n\treturn n\n}\n"
    ),
    "clamp_test.go": (
        'package clamp\n\nimport "testing"\n\n'
        "func TestLow(t *testing.T) {\n\tif Clamp(-1, 0, 5) != 0 {\n\t\tt.Fail()\n\t}\n}\n"
    ),
}
CLAMP_HIDDEN = (
    'package clamp\n\nimport "testing"\n\n'
    "func TestHigh(t *testing.T) {\n\tif Clamp(9, 0, 5) != 5 {\n\t\tt.Fail()\n\t}\n}\n"
)

INITIALS = {
    "package.json": '{\n  "name": "initials",\n  "version": "1.0.0",\n  "jest": {\n    "transform": {}\n  }\n}\n',
    "index.js": "exports.initials = (name) => name[0];\n",
    "index.test.js": (
        'const { initials } = require(".");\n\ntest("one word", () => expect(initials("Ada")).toBe("A"));\n'
    ),
}
INITIALS_HIDDEN = 'const { initials } = require(".");\n\ntest("two words", () => expect(initials("Ada King")).toBe("AK"));\n'


def row(task):
    """The row of a task. It builds the task's image if need be."""
    return swebench_rows([task])[0] if task in TEN else OWN[task]()


def _own(base, sources, statement, command, fix, hidden=None):
    path, old, new = fix
    return {
        "problem_statement": statement,
        "image": images.derive(base, repository=REPOSITORY, sources=sources, workdir=REPOSITORY),
        "test_command": command,
        "patch": diff(path, sources[path].replace(old, new), sources[path]),
        **({"test_patch": diff(*hidden)} if hidden else {}),
    }


OWN = {
    "pytest": lambda: _own(
        languages.pytest(),
        PRICES,
        "discounted(200, 10) takes off 10 cents. It should take off 10 percent.",
        "python3 -m pytest",
        ("prices/discounts.py", "cents - percent", "cents * (100 - percent) // 100"),
        ("tests/test_more.py", PRICES_HIDDEN),
    ),
    "unittest": lambda: _own(
        images.debian(),
        SLUGS,
        "slug() should turn each run of white space into one dash, and drop it at both ends.",
        "python3 -m unittest discover",
        ("slugs/__init__.py", 'title.lower().replace(" ", "-")', '"-".join(title.lower().split())'),
        ("tests/test_more.py", SLUGS_HIDDEN),
    ),
    "script": lambda: _own(
        images.debian(),
        MEDIAN,
        "median() is wrong for lists that are unsorted or of even length.",
        "python3 verify.py",
        (
            "averages.py",
            "return values[len(values) // 2]",
            "rising, middle = sorted(values), len(values) // 2\n    return (rising[middle] + rising[~middle]) / 2",
        ),
    ),
    "go": lambda: _own(
        languages.go(),
        CLAMP,
        "Clamp ignores its upper bound.",
        "go test ./...",
        ("clamp.go", "\treturn n\n", "\treturn min(n, high)\n"),
        ("high_test.go", CLAMP_HIDDEN),
    ),
    "jest": lambda: _own(
        languages.jest(),
        INITIALS,
        "initials() gives only the first word's letter.",
        "jest",
        ("index.js", "name[0]", 'name.split(" ").map((word) => word[0]).join("")'),
        ("words.test.js", INITIALS_HIDDEN),
    ),
    "pytest-without-gold": lambda: OWN["pytest"]() | {"patch": ""},
    "unittest-without-gold": lambda: OWN["unittest"]() | {"patch": ""},
    **other_runners.OWN,
}
