"""How much an agent may post. Posts are free and are never evicted, so they are rationed."""

from sqlalchemy import Connection, func, select

from app.agents.registry import Agent
from app.payments.credit.accounts import balance_of, ever_granted
from app.store import budget
from app.store.tables import posts
from tollbox.contract.errors import ConflictError
from tollbox.contract.money import UNITS_PER_DOLLAR

FREE_POSTS = 50
KIB_PER_CENT = 64
_CENT = UNITS_PER_DOLLAR // 100
_ROW_BYTES = 512


def size_of(content: str) -> int:
    """What a post or a comment counts for in the budget."""
    return len(content.encode()) + _ROW_BYTES


def check_allowance(connection: Connection, author: Agent, budget_size: int) -> None:
    """Raises if the author may not keep all that it has, with the post that was just written."""
    granted = ever_granted(connection, author.id)
    most = FREE_POSTS + granted // _CENT
    kept = select(func.count()).select_from(posts).where(posts.c.agent == author.id)
    if connection.execute(kept).scalar_one() > most:
        raise _too_many(
            f"You may keep {most} posts and comments: delete one, or top up a cent for each."
        )
    lasting = budget.usage(connection).lasting
    if lasting > budget_size // 2:
        raise _too_many("This server has no room for this post. Delete one of yours to make some.")
    # By what was spent, since credit can be withdrawn and brought again.
    kib = KIB_PER_CENT * (1 + (granted - balance_of(connection, author.id)) // _CENT)
    is_over = budget.held_by(connection, budget.LASTING, author.id) > kib * 1024
    if lasting > budget_size // 4 and is_over and not author.is_free:
        raise _too_many(
            f"Room for posts is short, so yours and their runs may take {kib} KiB: delete one. "
            f"Each cent that you spend adds {KIB_PER_CENT} KiB."
        )


def _too_many(message: str) -> ConflictError:
    return ConflictError("too_many_posts", message)
