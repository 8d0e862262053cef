import re

from scripts import reference
from tests.support.runs import CHECKOUT

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_reference_is_what_the_code_says():
    assert reference.PAGE.read_text() == reference.page(), "Run: python -m scripts.reference"


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = (CHECKOUT / "README.md").read_text()
    names = (str(page.relative_to(CHECKOUT)) for page in CHECKOUT.glob("docs/**/*.md"))
    assert [name for name in names if f"({name}" not in listed] == []
