import re

import pytest

from crossfield.jobs.cli import COMMANDS
from docs import make_settings
from tests.docs.pages import PAGES, ROOT, prose


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_every_command_is_listed():
    listed = re.findall(r"^\| `([a-z]+)[ `]", prose(ROOT / "docs/commands.md"), re.MULTILINE)
    assert set(COMMANDS) <= set(listed)


def test_the_settings_page_is_current():
    assert make_settings.PAGE.read_text() == make_settings.page(), "python -m docs.make_settings"
