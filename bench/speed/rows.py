"""A measured figure beside its baseline and its target, and the table of them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: float
    versus: str = ""
    baseline: float | str | None = None
    """A string says why it could not be measured. Without one, the target is for our figure."""
    at_most: float | None = None
    at_least: float | None = None
    bars: dict[str, float] = field(default_factory=dict)
    """Milliseconds to chart, under the heading `measure`."""

    @property
    def judged(self):
        if isinstance(self.baseline, str):
            return None
        return self.ours if self.baseline is None else self.ours / self.baseline

    @property
    def verdict(self):
        if self.at_most is None and self.at_least is None:
            return ""
        if self.judged is None:
            return "not measured"
        met = self.judged >= self.at_least if self.at_most is None else self.judged <= self.at_most
        return "met" if met else "**missed**"

    def cells(self):
        baseline, ratio, scale = self.baseline, "", f" {self.unit}"
        if self.baseline is not None:
            scale = "x"
            if self.judged is not None:
                baseline, ratio = f"{_figure(baseline)} {self.unit}", f"{self.judged:.3g}x"
        bounds = {"at most": self.at_most, "at least": self.at_least}
        target = "".join(f"{k} {v:.3g}{scale}" for k, v in bounds.items() if v is not None)
        against = "" if baseline is None else f"{self.versus}: {baseline}"
        return (
            self.measure,
            f"{_figure(self.ours)} {self.unit}",
            against,
            ratio,
            target,
            self.verdict,
        )


def _figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def line(cells):
    return f"| {' | '.join(cells)} |"


HEADING = line(("measure", "Tollbox", "baseline", "ratio", "target", "")) + "\n" + "|---" * 6 + "|"
