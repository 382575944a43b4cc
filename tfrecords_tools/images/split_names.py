"""Which names of folders and files stand for a split."""

import re

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "dev": "val",
    "eval": "val",
    "evaluation": "val",
    "test": "test",
    "testing": "test",
    "holdout": "test",
}
"""Lower-case word -> the split that it means."""

_FILLERS = "set|sets|data|dataset|images|image|imgs|img|photos|split|dir|folder"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")
_SPLIT_WORD = re.compile(f"({'|'.join(SPLIT_NAMES)})(?:{_FILLERS})?")


def read_split_name(name: str) -> tuple[str, tuple[str, ...]] | None:
    """The split in `Training Set`, `val2017` or `seg_test`, and any other words of the name."""
    words = [word.lower() for word in _WORD.findall(name)]
    splits = [found[1] for word in words if (found := _SPLIT_WORD.fullmatch(word))]
    if len(splits) != 1:
        return None
    others = (w for w in words if not (_SPLIT_WORD.fullmatch(w) or re.fullmatch(_FILLERS, w)))
    return SPLIT_NAMES[splits[0]], tuple(others)


def splits_among(names: set[str]) -> dict[str, str]:
    """Name -> split. `freight_train` is one only beside a `freight_test`."""
    read = {name: found for name in names if (found := read_split_name(name))}
    return {
        name: split
        for name, (split, others) in read.items()
        if not others or any(words == others and s != split for s, words in read.values())
    }
