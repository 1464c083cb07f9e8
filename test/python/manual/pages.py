"""Finds the manual's pages, and reads their Markdown as GitHub does."""

import collections
import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "test/promises/README.md"])
FENCE = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`([^`]+)`")


def code_spans(*names):
    """The inline code of these pages of docs/, one span on each line."""
    texts = [FENCE.sub("", (ROOT / "docs" / name).read_text()) for name in names]
    return "\n".join(span for text in texts for span in CODE_SPAN.findall(text))


def anchors(page):
    counts = collections.Counter()
    for heading in re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{counts[anchor]}" if counts[anchor] else anchor
        counts[anchor] += 1


def links(page):
    """Yields the text, the file and the anchor of each link that stays within the repository."""
    prose = CODE_SPAN.sub("code", FENCE.sub("", page.read_text()))
    for inline, source in re.findall(r'\]\(([^)]*)\)|src="([^"]*)"', prose):
        link = inline or source
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
