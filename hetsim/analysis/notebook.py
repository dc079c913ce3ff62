"""The plain HTML in which results show themselves in Jupyter, which supplies the styles."""

from collections.abc import Iterable
from html import escape


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts if text)


def table(caption: str, headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """A table with no rows is left out."""
    body = "".join(_row("td", row) for row in rows)
    head = f"<caption>{escape(caption)}</caption><thead>{_row('th', headings)}</thead>"
    return f"<table>{head}<tbody>{body}</tbody></table>" if body else ""


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
