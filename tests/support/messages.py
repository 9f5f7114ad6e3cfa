"""Checks what a message is about, and leaves its wording free."""

import re


def names(message, terms):
    """Whether it has each of the fields, settings or values in `terms` as a word of its own."""
    return all(re.search(rf"(?<!\w){re.escape(term)}(?!\w)", message) for term in terms.split())
