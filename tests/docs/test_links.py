"""A reader can reach every page of the manual, and no link leads nowhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))


def links(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_each_link_leads_to_a_file_and_a_heading():
    pages = [*ROOT.glob("*.md"), *DOCS.glob("*.md")]
    broken = [(page.name, link) for page in pages for link in links(page) if not leads_somewhere(page, link)]
    assert broken == []


def test_the_index_lists_every_page():
    assert {page.name for page in DOCS.glob("*.md")} - set(links(DOCS / "README.md")) == {"README.md"}
