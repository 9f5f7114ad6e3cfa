"""Makes "show" mean "save under out/" in the libraries that draw, and gives matplotlib more fonts.

adapt_libraries.sh appends a call of `adapt` to a module of each library. The function that it names
gets that module's globals.
"""

import functools
import itertools
import os
from contextlib import suppress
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


returned_folder = OUT
"""Files below it come back to the caller."""


def adapt(function: str, module: dict[str, Any]) -> None:
    with suppress(KeyError, AttributeError):  # Another version of the library may lack a name.
        globals()[function](module)


def fallback_fonts() -> list[str]:
    return list(filter(os.path.exists, (f"/usr/share/fonts/{name}" for name in FALLBACK_FONTS)))


def next_figure(suffix: str) -> str:
    os.makedirs(OUT, exist_ok=True)
    taken = {name.partition(".")[0] for name in os.listdir(OUT)}
    stems = (f"figure-{number}" for number in itertools.count(1))
    return f"{OUT}/{next(stem for stem in stems if stem not in taken)}{suffix}"


def show_figure(figure: Any) -> None:
    """Unless the program has saved it, as it is now, to a picture that comes back."""
    saved = vars(figure).pop("saved_as", "")
    if figure.stale or not (saved.startswith(f"{returned_folder}/") and os.path.isfile(saved)):
        figure.savefig(next_figure(".png"), bbox_inches="tight")
        vars(figure).pop("saved_as", "")
    figure.was_shown, figure.stale = True, False


def show_open_figures(*_: object, **__: object) -> None:
    from matplotlib import pyplot

    for number in pyplot.get_fignums():
        if (figure := pyplot.figure(number)).stale or not hasattr(figure, "was_shown"):
            show_figure(figure)
    # As when a person closes the windows: what is plotted next starts a new figure.
    pyplot.close("all")


def matplotlib_show(module: dict[str, Any]) -> None:
    manager = module["FigureManagerBase"]
    manager.show = lambda self: show_figure(self.canvas.figure)
    manager.pyplot_show = module["_Backend"].show = classmethod(show_open_figures)


def matplotlib_save(module: dict[str, Any]) -> None:
    save = module["Figure"].savefig

    @functools.wraps(save)
    def savefig(self: Any, fname: Any, *given: Any, **named: Any) -> None:
        save(self, fname, *given, **named)
        if isinstance(fname, str | os.PathLike) and str(fname).endswith((".png", ".jpg", ".jpeg")):
            self.saved_as, self.stale = os.path.realpath(fname), False

    module["Figure"].savefig = savefig


def matplotlib_fonts(module: dict[str, Any]) -> None:
    """A setting would not do: styles, seaborn and programs all replace the list of families."""
    manager, font_path = module["FontManager"], module.get("FontPath", lambda path, _: path)
    find = manager._find_fonts_by_props
    more = [font_path(path, 0) for path in fallback_fonts()]
    manager._find_fonts_by_props = lambda *given, **named: [*find(*given, **named), *more]
    # Or it would print a line for every label whose family, such as SimHei, is not installed.
    module["_log"].setLevel("ERROR")


def mathtext_fonts(module: dict[str, Any]) -> None:
    """A label with a formula in it is set from other fonts, which have no fallback."""
    fonts, find = module["DejaVuFonts"], module["DejaVuFonts"]._get_glyph

    def get_glyph(self: Any, name: str, kind: str, symbol: str) -> Any:
        if len(symbol) == 1 and symbol.isalpha() and not symbol.isascii():
            for font in map(module["get_font"], fallback_fonts()[1:]):
                if not self._get_font("rm").get_char_index(
                    code := ord(symbol)
                ) and font.get_char_index(code):
                    return font, code, False
        return find(self, name, kind, symbol)

    fonts._get_glyph = get_glyph


def wordcloud_font(module: dict[str, Any]) -> None:
    if "FONT_PATH" not in os.environ and os.path.exists(
        cjk := f"/usr/share/fonts/{FALLBACK_FONTS[1]}"
    ):
        module["FONT_PATH"] = cjk


def opencv_show(module: dict[str, Any]) -> None:
    module["imshow"] = lambda _title, image: module["imwrite"](next_figure(".png"), image) and None
    module["waitKey"] = lambda *_: -1
    module["destroyAllWindows"] = module["namedWindow"] = lambda *_: None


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
