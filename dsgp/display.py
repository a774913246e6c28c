"""Makes text from users' data and URLs safe to show."""

import re

#: Control characters, and those that reverse the direction of the text around them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_URL = re.compile(r"""\b([a-zA-Z][\w+.-]*://)(\S*[^\s'":,)])""")
#: A user's name, password or token, up to the last @. A password may hold a slash.
_USER = re.compile(r"^(?:[^/@?\[]*:(?!\d+[/?])[^?]*|[^/]*)@")
#: Outside the web a ? may be a wildcard, so it starts a query only before a key or a long token.
_WEB_QUERY, _QUERY = re.compile(r"[?#].*"), re.compile(r"\?(?=[\w.%-]+=|[\w%+-]{8}).*")


def printable(text: str, keep: str = "") -> str:
    """The text with each control character spelt out, as `\\x1b`, except those in `keep`."""
    return _CONTROLS.sub(
        lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text
    )


def public_url(url: str) -> str:
    """A URL without its user, password and query. A path as it is."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    query = _WEB_QUERY if scheme.lower().endswith(("http", "https")) else _QUERY
    return f"{scheme}://{query.sub('', _USER.sub('', rest))}"


def without_credentials(text: str) -> str:
    """The text with `public_url` applied to each URL in it."""
    return _URL.sub(lambda found: public_url(found[0]), text)


def message(text: str) -> str:
    """Lines of text, as they may be shown on a terminal or kept in a log."""
    return printable(without_credentials(text), keep="\n\t")
