"""Using a released name changes today's classes, which the other folders must test as they are.

So these tests get released names from `old` as they run, never by an import at the top.
"""

import functools

import pytest

from app.released import hook, lookup


@pytest.fixture(autouse=True, scope="module")
def _undo_changes_to_classes():
    with pytest.MonkeyPatch.context() as patch:
        undone_later = functools.partial(patch.setattr, raising=False)
        patch.setattr(lookup, "_install", undone_later)
        patch.setattr(hook, "after_import", list(hook.after_import))
        yield
