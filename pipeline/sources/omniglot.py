"""Omniglot (Lake et al., 2015) in the split of Vinyals et al. (2016); rotations are classes."""

from pipeline.sources.source import ImageRef, Request, Source
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import folders

_VAL_ALPHABETS = {"Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)"}
_TEST_ALPHABETS = set(
    """Kannada Keble Malayalam Manipuri Mongolian Old_Church_Slavonic_(Cyrillic) Oriya Sylheti
    Syriac_(Serto) Tengwar Tibetan ULOG""".split()
)


def _split(alphabet: str, character: str) -> str:
    # The standard split cuts through one alphabet.
    if alphabet in _TEST_ALPHABETS or (alphabet == "Gurmukhi" and character >= "character42"):
        return "test"
    return "val" if alphabet in _VAL_ALPHABETS else "train"


def read(request: Request) -> Source:
    """Reads `<alphabet>/<character>/` folders, wherever they lie under the root."""
    source = Source(request.root, "omniglot")
    for parts, found in folders.scan(request.root, request.exclude).tree.items():
        if len(parts) < 2 or not parts[-1].startswith("character"):
            source.left_out.append(f"{'/'.join(parts) or '.'}: not an <alphabet>/<character>")
            continue
        for turns in range(4):
            name = f"{parts[-2]}/{parts[-1]}/rot{90 * turns:03}"
            for file in found:
                image = ImageRef("/".join((*parts, file.name)), file.size, file.stamp, None, turns)
                source.add(name, image, _split(*parts[-2:]))
    if not source.classes:
        raise UserError(f"{request.root} has no Omniglot folders such as Latin/character01")
    return source
