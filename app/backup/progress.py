from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how many of its bytes are done, and how many there are, or 0."""
