"""A demonstration set made on the spot: characters in matplotlib's fonts, with distortions."""

import unicodedata
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipeline.sources.source import Request, Source

_FONTS = (
    "DejaVuSans DejaVuSans-Bold DejaVuSans-Oblique DejaVuSerif DejaVuSerif-Bold DejaVuSerif-Italic "
    "DejaVuSansMono DejaVuSansMono-Bold STIXGeneral STIXGeneralBol STIXGeneralItalic"
).split()
_CLASSES, _IMAGES_PER_FONT, _CANVAS = 300, 2, 56


def _draw(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("L", (_CANVAS, _CANVAS), "white")
    left, top, right, bottom = font.getbbox(character)
    corner = ((_CANVAS - left - right) / 2, (_CANVAS - top - bottom) / 2)
    ImageDraw.Draw(image).text(corner, character, "black", font)
    return image


def _distort(image: Image.Image, random: np.random.Generator) -> np.ndarray:
    linear = np.eye(2) + random.uniform(-0.2, 0.2, (2, 2))
    centre = np.full(2, _CANVAS / 2)
    offset = centre - linear @ centre + random.uniform(-4, 4, 2)
    matrix = np.column_stack([linear, offset]).ravel().tolist()
    warped = image.transform(
        image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor="white"
    )
    return np.asarray(warped.convert("RGB"))


def _characters(codes: set[int], font: ImageFont.FreeTypeFont) -> Iterator[str]:
    """Letters and digits without accents, less twins such as Latin A and Greek Alpha."""
    seen = set()
    for character in map(chr, sorted(codes)):
        plain = unicodedata.category(character) in ("Lu", "Ll", "Nd", "Sc")
        if plain and not unicodedata.decomposition(character):
            drawing = _draw(character, font).tobytes()
            if drawing not in seen:
                seen.add(drawing)
                yield character


def read(request: Request) -> Source:
    """Draws the set, the same every time."""
    import matplotlib
    from matplotlib import ft2font

    paths = [f"{matplotlib.get_data_path()}/fonts/ttf/{name}.ttf" for name in _FONTS]
    codes = set.intersection(*(set(ft2font.FT2Font(path).get_charmap()) for path in paths))
    fonts = [ImageFont.truetype(path, 38, layout_engine=ImageFont.Layout.BASIC) for path in paths]
    source, random = Source("", "glyphs"), np.random.default_rng(0)
    for character in list(_characters(codes, fonts[0]))[:_CLASSES]:
        name = unicodedata.name(character).lower().replace(" ", "_")
        for number, drawing in enumerate([_draw(character, f) for f in fonts] * _IMAGES_PER_FONT):
            source.add(name, request.spool.add(f"{name}[{number}]", _distort(drawing, random)))
    return source
