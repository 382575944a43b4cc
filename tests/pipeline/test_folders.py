import csv
import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.records import plans, splits
from tests.helpers import contents, picture, write_class, write_classes
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import decoding
from tfrecords_tools.records import Records


def sizes(records):
    return {name: len(found) for (_, name), found in contents(records).items()}


def members(records):
    return {split.name: split.classes for split in records.splits()}


def tree(root, *folders):
    for position, folder in enumerate(folders):
        write_class(root / folder, range(2 * position, 2 * position + 2))
    return root


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (
            ["fruit/apple", "fruit/red/pear", "phone/apple"],
            {"fruit/apple": 2, "pear": 2, "phone/apple": 2},
        ),
        (["train/a", "Valid/a", "test/a", "test/b"], {"a": 6, "b": 2}),
        (["set/train/a/images", "set/train/b/images", "set/val/images"], {"a": 2, "b": 2}),
        (["train/a", "test/a", "train/x/b", "test/b"], {"a": 4, "b": 4}),
        (["train/x/a", "test/y/a"], {"x/a": 2, "y/a": 2}),
        (["train/a", "train/b", "test/a", "icons/a"], {"a": 4, "b": 2}),
        (["train", "test", "bus"], {"train": 2, "test": 2, "bus": 2}),
        (["train/steam", "car/van"], {"steam": 2, "van": 2}),
        (
            ["a b", unicodedata.normalize("NFD", "crème"), "猫", "[x]*"],
            {"a b": 2, "crème": 2, "猫": 2, "[x]*": 2},
        ),
    ],
)
def test_folders_become_classes(tmp_path, build, folders, expected):
    assert sizes(build(tree(tmp_path / "in", *folders))) == expected


def test_split_folders_that_divide_classes_are_kept(tmp_path, build):
    records = build(
        tree(tmp_path / "in", "train/a", "train/b", "validation/c", "TEST/d", "notes/e")
    )
    assert members(records) == {"train": ["a", "b"], "val": ["c"], "test": ["d"]}
    assert records.manifest.left_out == ["notes: beside the split folders"]


def test_missing_validation_classes_come_out_of_train(tmp_path, build):
    found = members(build(tree(tmp_path / "in", *(f"train/{n}" for n in "abcd"), "test/z")))
    assert (len(found["train"]), len(found["val"]), found["test"]) == (3, 1, ["z"])


def test_class_depth_merges_deeper_folders(tmp_path, build):
    source = tree(tmp_path / "in", "sku1/front", "sku1/back", "sku2/front")
    assert sizes(build(source, class_depth=1)) == {"sku1": 4, "sku2": 2}


def test_strays_links_and_unreadable_files(tmp_path, build):
    source = write_classes(tmp_path / "in", 2)
    folder = source / "class00"
    for stray in (".DS_Store", "._00.png", "Thumbs.db", "notes.txt"):
        (folder / stray).write_bytes(b"junk")
    write_class(source / ".ipynb_checkpoints")
    (folder / "00.png").rename(folder / "00.PNG")
    (folder / "02.png").rename(os.fsdecode(os.fsencode(folder) + b"/caf\xe9"))
    (folder / "loop").symlink_to(source)
    (folder / "gone.png").symlink_to(tmp_path / "nowhere")
    (folder / "empty.jpg").touch()
    (folder / "cut.png").write_bytes((folder / "01.png").read_bytes()[:100])
    (source / "linked").symlink_to(tree(tmp_path / "elsewhere", "x") / "x")
    records = build(source, output="in/records")
    assert sizes(records) == {"class00": 8, "class01": 8, "linked": 2}
    assert records.manifest.left_out == [
        ".ipynb_checkpoints: hidden, or made by a program",
        "records: the output folder",
    ]
    with open(f"{records.folder}/skipped.csv") as file:
        reasons = {row["path"]: row["reason"].split()[0] for row in csv.DictReader(file)}
    assert reasons == {
        "class00/cut.png": "damaged",
        "class00/empty.jpg": "empty",
        "class00/gone.png": "No",
    }
    assert records.summary()["skipped"] == 3


def test_a_folder_of_other_files_is_listed_and_is_no_class(tmp_path, build):
    source = write_classes(tmp_path / "in", 2)
    (source / "videos").mkdir()
    (source / "videos/1.mov").write_bytes(b"film")
    assert build(source).manifest.left_out == ["videos: no image in a supported format"]


def test_a_shard_with_no_readable_image_leaves_the_others_exact(tmp_path, build, monkeypatch):
    monkeypatch.setattr(plans, "_SHARD_BYTES", 1)
    source = write_classes(tmp_path / "in", 2, range(3))
    (source / "class00/bad.png").touch()
    splits = build(source).splits()
    assert sorted(name for split in splits for name in split.classes) == ["class00", "class01"]
    for split in splits:
        pictures = [picture(name, n) for name in split.classes for n in range(3)]
        assert split.digests.tolist() == list(map(decoding.digest, pictures))


def test_the_job_fails_when_many_files_do(tmp_path, build):
    source = write_classes(tmp_path / "in", 2)
    before = contents(build(source))
    for path in (source / "class00").iterdir():
        path.write_bytes(b"junk")
    with pytest.raises(UserError, match="8 of 16"):
        build(source)
    assert contents(Records(tmp_path / "records")) == before


@pytest.mark.parametrize(
    "text",
    [
        "path,label\n{a},é\n{b},b\n",
        "\ufeffLabel;File Name\r\né;{a}\r\n;\r\nb;{b}\r\n",
        "My photos, 2026\n\nid\tpath\tclass\n1\t{a}\té\n2\t {b} \tb\n",
        'sep=,\r"{a}","é"\r{b},b',
        "path,label\nx\\00.png,é\n{b},b\n{b},b\n",
    ],
)
def test_a_table_as_spreadsheets_save_it(tmp_path, build, text):
    source = tree(tmp_path / "in", "x")
    table = source / "labels.csv"
    table.write_bytes(text.format(a="x/00.png", b=source / "x/01.png").encode())
    assert sizes(build(table)) == {"é": 1, "b": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"path,label\nx/00.png,a\nx/00.png,b\n", "line 3: x/00.png is both a and b"),
        (b"path,label\nx/00.png,\n", "line 2: the label is missing"),
        (b"x/00.png,a,b\n", "needs a header"),
        (b"path,label\nx/00.png,caf\xe9\n", "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, build, data, message):
    (table := tree(tmp_path / "in", "x") / "labels.csv").write_bytes(data)
    with pytest.raises(UserError, match=message):
        build(table)


def test_split_lists(tmp_path, build):
    source, lists = tree(tmp_path / "in", "a", "deep/b", "c", "d"), tmp_path / "lists"
    lists.mkdir()
    for name, text in {
        "train": "\ufeffA\r\n\r\n",
        "Valid": " deep\\b/\n",
        "test": "c\nabsent",
    }.items():
        (lists / f"{name}.txt").write_text(text, encoding="utf-8")
    records = build(source, split_dir=str(lists))
    assert members(records) == {"train": ["a"], "val": ["b"], "test": ["c"]}
    assert records.manifest.left_out == ["d: in no split"]
    (lists / "test.txt").write_text("c\na")
    with pytest.raises(UserError, match="both"):
        build(source, split_dir=str(lists))


@given(st.lists(st.text(), unique=True, max_size=60), st.integers(0, 60), st.integers(0, 9))
def test_the_automatic_split_is_stable_and_in_proportion(names, first, seed):
    before = splits.deal(names[:first], {}, seed)
    after = splits.deal(names, before, seed)
    assert after.items() >= before.items()
    assert before == splits.deal(names[:first][::-1], {}, seed)
    for split, share in splits.SHARES.items():
        assert abs(list(after.values()).count(split) - share * len(names)) <= 1


def test_a_new_class_moves_no_other_even_by_renaming_it(tmp_path, build):
    source = write_classes(tmp_path / "in" / "old", 10, range(2)).parent
    before = members(build(source))
    write_class(source / "new" / "class03")
    after = members(build(source))
    for split, names in before.items():
        assert set(names) <= {name.removeprefix("old/") for name in after[split]}
