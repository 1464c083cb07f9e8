"""Every link of the manual leads somewhere, and every page can be found."""

import re

import pytest
from pages import PAGES, ROOT, broken_links, links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_a_missing_file_and_a_missing_heading_count_as_broken(tmp_path):
    (tmp_path / "other.md").write_text("## Is `x.y` there?\n```sh\n# A comment\n```\n## C++\n## C")
    good = ["other.md", "other.md#is-xy-there", "other.md#c-1", "#own", "https://example.org/#a"]
    bad = ["gone.md", "other.md#a-comment", "other.md#own", "#c"]
    page = tmp_path / "page.md"
    text = " ".join(f"[a\n`link`]({link})" for link in good + bad)
    page.write_text(f'# Own\n{text} `[&](Note n)` <img src="gone.png">')
    assert broken_links(page) == [*bad, "gone.png"]


def test_the_readme_links_to_every_page():
    listed = {target for _, target, _ in links(ROOT / "README.md")}
    assert sorted(set(ROOT.glob("docs/*.md")) - listed) == []


def test_the_pages_that_messages_and_comments_name_exist():
    folders = ("bench", "deploy", "examples", "include", "packaging", "proto", "python", "src")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {
        name.decode()
        for file in [*files, ROOT / "run", ROOT / "pyproject.toml"]
        if file.suffix != ".pyc"
        for name in re.findall(rb"\bdocs/[\w-]+\.md", file.read_bytes())
    }
    assert named
    assert sorted(name for name in named if not (ROOT / name).exists()) == []
