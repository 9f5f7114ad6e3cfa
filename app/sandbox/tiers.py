"""The sizes that a sandbox comes in."""

from collections.abc import Collection

from msgspec import Struct

from app.units import MIB


class Tier(Struct, frozen=True):
    name: str
    memory: int
    cpu: float
    seconds: int
    processes: int
    disk: int
    output: int
    bought_disk: int | None = None
    """A workspace's disk, if it is larger than `disk`."""

    @property
    def shared_memory(self) -> int:
        return self.disk // 4

    @property
    def lasting_disk(self) -> int:
        return self.bought_disk or self.disk

    @property
    def bought_mib(self) -> int | None:
        return self.bought_disk and self.bought_disk // MIB

    @property
    def disk_image(self) -> int:
        """A workspace's new image holds its disk, and what inside/make-disk.sh puts beside it."""
        size = self.lasting_disk
        inodes, bitmaps, journal_and_reserve = min(size * 9 // 32, 128 * MIB), size // 200, 8 * MIB
        return (size + inodes + bitmaps + journal_and_reserve) // MIB * MIB

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))


TIERS = {
    tier.name: tier
    for tier in (
        #    name, memory, cpu, seconds, processes, disk, output
        Tier("basic", 256 * MIB, 0.5, 10, 64, 64 * MIB, 1 * MIB),
        Tier("standard", 512 * MIB, 1, 60, 128, 256 * MIB, 4 * MIB),
        Tier("premium", 1024 * MIB, 2, 300, 256, 512 * MIB, 8 * MIB),
        Tier("large", 4096 * MIB, 2, 300, 512, 2048 * MIB, 8 * MIB),
    )
}
SMALLEST = min(TIERS.values(), key=lambda tier: tier.memory)
LARGE = TIERS["large"]
"""It costs more than the others, so only a request that names it gets it."""


def usual_tier(offered: Collection[str]) -> str:
    """For a call that names none: standard, or the largest of a machine too small for that."""
    return "standard" if "standard" in offered else list(offered)[-1]
