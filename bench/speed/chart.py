"""The README's chart: one group of bars for each contest, all on one linear scale."""

from matplotlib.figure import Figure

_OURS, _THEIRS = "#0b7a55", "#aab2bd"


def draw(rows, file):
    groups = [row for row in rows if row.bars]
    lines = sum(len(row.bars) + 1.3 for row in groups)
    figure = Figure(figsize=(7, 0.5 + 0.23 * lines), dpi=130, layout="constrained")
    axes, place, ticks = figure.subplots(), 0, {}
    for row in groups:
        axes.text(0, place, row.measure, va="center", fontsize=9, fontweight="bold")
        for name, ms in row.bars.items():
            place += 1
            ticks[place] = name
            bar = axes.barh(place, ms, 0.75, color=_OURS if name == "Tollbox" else _THEIRS)
            axes.bar_label(bar, [f"{ms:.{int(ms < 100)}f} ms"], padding=4, fontsize=9)
        place += 1.3
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=9)
    axes.set(ylim=(place - 0.6, -0.7), xticks=[], frame_on=False)
    axes.margins(x=0.12)
    axes.tick_params(length=0)
    axes.set_title("Median time for a one-line program (shorter is better)", loc="left", size=10)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file)
