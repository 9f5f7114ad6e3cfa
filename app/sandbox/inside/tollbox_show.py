"""Makes "show" mean "save under out/" in the libraries that draw, and gives matplotlib more fonts.

recipe/adapt_python.sh appends a call of one function here to a module of each library. The
function gets that module's globals.
"""

import glob
import itertools
import os
from typing import Any

OUT = "/sandbox/out" if os.path.ismount("/sandbox") else "/tmp/work/out"
SCRIPTS = """
    Arabic Armenian Bengali Devanagari Ethiopic Georgian Gujarati Gurmukhi Hebrew Kannada Khmer Lao
    Malayalam Myanmar Oriya Sinhala Tamil Telugu Thai
"""
FALLBACK_FONTS = (
    "truetype/dejavu/DejaVuSans.ttf",
    "opentype/noto/NotoSansCJK-Regular.ttc",
    *(f"truetype/noto/NotoSans{script}-Regular.ttf" for script in SCRIPTS.split()),
    "truetype/ancient-scripts/Symbola_hint.ttf",
)


def next_figure(suffix: str) -> str:
    os.makedirs(OUT, exist_ok=True)
    stems = (f"{OUT}/figure-{number}" for number in itertools.count(1))
    return next(stem for stem in stems if not glob.glob(f"{stem}.*")) + suffix


def show_figure(figure: Any) -> None:
    figure.savefig(next_figure(".png"), bbox_inches="tight")
    figure.was_shown = True


def show_open_figures(*_: object, **__: object) -> None:
    from matplotlib import pyplot

    for number in pyplot.get_fignums():
        if not getattr(figure := pyplot.figure(number), "was_shown", False):
            show_figure(figure)
    # As when a person closes the windows: what is plotted next starts a new figure.
    pyplot.close("all")


def matplotlib_show(module: dict[str, Any]) -> None:
    manager = module["FigureManagerBase"]
    manager.show = lambda self: show_figure(self.canvas.figure)
    manager.pyplot_show = module["_Backend"].show = classmethod(show_open_figures)


def matplotlib_fonts(module: dict[str, Any]) -> None:
    """A setting would not do: styles, seaborn and programs all replace the list of families."""
    manager, font_path = module["FontManager"], module.get("FontPath", lambda path, _: path)
    find = manager._find_fonts_by_props
    paths = (f"/usr/share/fonts/{name}" for name in FALLBACK_FONTS)
    more = [font_path(path, 0) for path in paths if os.path.exists(path)]
    manager._find_fonts_by_props = lambda *given, **named: [*find(*given, **named), *more]


def plotly_show(module: dict[str, Any]) -> None:
    def show(fig: Any, *_: object, **__: object) -> None:
        import plotly.io

        plotly.io.write_html(fig, next_figure(".html"), include_plotlyjs="cdn")

    module["show"] = show


def pillow_show(module: dict[str, Any]) -> None:
    def show(image: Any, *_: object, **__: object) -> bool:
        fits_png = image.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
        (image if fits_png else image.convert("RGB")).save(next_figure(".png"))
        return True

    module["show"] = show
