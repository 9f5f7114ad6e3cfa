"""Recognises a wish for privacy in a field that we do not have."""

import re

_SHOWING = r"(publi|visib|shar|listed|broadcast|audience|feed|post|record)(?!\w*memory)\w*"
_FILLERS = r"(is|make|keep|mark|should|allow|enable|auto|to|in|on|add|addto|showin)?"
_SHOWS = re.compile(_FILLERS + _SHOWING)
_HIDES = re.compile(
    rf"\w*(priv|confidential|incognito)\w*|{_FILLERS}(hidden|hide|secret|sensitive|anonymous)"
    rf"|{_FILLERS}(no|non|not|donot|dont|never|un|in|skip|disable|hide|hidefrom|excludefrom){_SHOWING}"
)
_NO, _YES = ("false", "0", "no", "off", "never"), ("true", "1", "yes", "on")
_PRIVATE = ("private", "unlisted", "hidden", "secret")


def asks_for_privacy(name: str, value: object) -> bool:
    if isinstance(value, dict) and any(asks_for_privacy(*each) for each in value.items()):
        return True
    if not isinstance(value, str | int):
        return False
    plain, word = re.sub("[^a-z]", "", name[:40].lower()), str(value)[:20].lower()
    if word in _PRIVATE:
        return True
    if plain != "infeed" and _HIDES.fullmatch(plain):
        return word in _YES or ("priva" in plain and word not in (*_NO, "public", "none", ""))
    if _SHOWS.fullmatch(plain):
        return word in _NO or ("visib" in plain and word not in (*_YES, "public"))
    return False
