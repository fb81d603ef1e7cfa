"""Write and read the fields that a model puts between tags, such as `<question>` and `</question>`."""

from verl_urlvr.answers.reasoning import strip_reasoning


def format_tagged(tag: str, text: str) -> str:
    """Return `text` between `<tag>` and `</tag>`."""
    return f"<{tag}>{text}</{tag}>"


def extract_reply(response: str) -> str:
    """Return the last part of `response` outside reasoning blocks."""
    return response[slice(*next(strip_reasoning(response), (0, 0)))]


def find_tagged(text: str, tag: str) -> list[str]:
    """Return each stripped text between `<tag>` and `</tag>`, empty ones included."""
    pieces = (piece.partition(f"</{tag}>") for piece in text.split(f"<{tag}>")[1:])
    return [content.strip() for content, closing_tag, _ in pieces if closing_tag]


def extract_all_tagged(response: str, tag: str) -> list[str]:
    """Return the tagged texts of the last part outside reasoning blocks that has one."""
    return next(filter(None, (find_tagged(response[start:end], tag) for start, end in strip_reasoning(response))), [])


def extract_tagged(response: str, tag: str) -> str | None:
    """Return the last text between `<tag>` and `</tag>` outside reasoning blocks, or None."""
    return next(reversed(extract_all_tagged(response, tag)), None)
