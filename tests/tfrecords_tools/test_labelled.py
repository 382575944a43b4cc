"""Folders and tables as people and their tools really write them."""

import csv
import io
import ntpath
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images.label_tables import Table
from tfrecords_tools.images.labelled import LabelConfig, read_labelled


def make(root, *paths, **tables):
    """A path without an extension is a folder that holds 1.jpg."""
    for path in paths:
        file = root / (path if re.search(r"\.(jpg|png|JPG|zip)$", path) else f"{path}/1.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"pixels")
    for name, text in tables.items():
        (root / f"{name}.csv").write_text(text)
    return root


def sizes(found):
    return {name: len(paths) for name, paths in found.paths().items()}


@pytest.mark.parametrize(
    ("paths", "expected", "left_out"),
    [
        (
            ["License", "README", ".308/.308-1.jpg", ".NET"],
            {"License": 1, "README": 1, ".308": 1, ".NET": 1},
            [],
        ),
        (
            ["a", "b", ".thumbs", "a/@eaDir", "__MACOSX/a/._1.jpg"],
            {"a": 1, "b": 1},
            [".thumbs", "a/@eaDir"],
        ),
        (["Training Set/a", "Training Set/b", "TestData/a", "val2017/b"], {"a": 2, "b": 2}, []),
        (
            ["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/a", "seg_pred"],
            {"a": 2, "b": 1},
            ["seg_pred"],
        ),
        (["a/train", "a/test", "b/train", "b/test"], {"a": 2, "b": 2}, []),
        (["freight_train/old", "blood_test/new"], {"old": 1, "new": 1}, []),
        (["train/train", "train/bus", "test/train"], {"train": 2, "bus": 1}, []),
        (["train/a", "train/b", "test/Unknown"], {"a": 1, "b": 1}, ["test/Unknown"]),
        (["train/a", "train/b", "test/test"], {"a": 1, "b": 1}, ["test/test"]),
        (["train/a", "train/b", "val/a", "test/batch1"], {"a": 2, "b": 1}, ["test/batch1"]),
        (["a", "b", "unlabeled"], {"a": 1, "b": 1}, ["unlabeled"]),
        (
            ["a/images", "a/masks", "b/img", "b/Annotations"],
            {"a": 1, "b": 1},
            ["a/masks", "b/Annotations"],
        ),
        (
            ["JPEGImages/a", "JPEGImages/b", "SegmentationClass/a"],
            {"a": 1, "b": 1},
            ["SegmentationClass"],
        ),
        (["a", "a/1_mask.png", "b", "b/gt/1.png"], {"a": 1, "b": 1}, ["a", "b/gt"]),
        (["mask", "no_mask", "mask/face_mask.jpg"], {"mask": 2, "no_mask": 1}, []),
    ],
)
def test_folders(tmp_path, paths, expected, left_out):
    found = read_labelled(make(tmp_path, *paths))
    assert sizes(found) == expected
    assert [item.partition(":")[0] for item in found.left_out] == left_out


def test_only_a_test_split_that_shares_classes_is_a_holdout(tmp_path):
    rest, holdout = read_labelled(
        make(tmp_path / "x", "train/a", "valid/a", "test/a", "train/b")
    ).without_holdout()
    assert (sizes(rest), sizes(holdout)) == ({"a": 2, "b": 1}, {"a": 1})
    assert read_labelled(make(tmp_path / "y", "train/a", "test/b")).without_holdout()[1] is None


ONE_HOT = "filename, cat, dog, Unlabeled\n1.jpg, 1, 0, 0\n2.jpg, 0, 1, 0\n3.jpg, 0, 0, 1\n"


@pytest.mark.parametrize(
    ("paths", "tables", "expected"),
    [
        (
            [f"{s}/{n}.jpg" for s in ("train", "test") for n in "123"],
            {"train/_classes": ONE_HOT, "test/_classes": ONE_HOT},
            {"cat": 2, "dog": 2},
        ),
        (
            ["x/1.jpg", "x/2.jpg", "y/3.jpg"],
            {"metadata": "file_name,label\nx/1.jpg,a\nx/2.jpg,b\ny/3.jpg,a"},
            {"a": 2, "b": 1},
        ),
        (["train/7.jpg", "train/8.JPG"], {"train": "id,breed\n7,a\n8,b"}, {"a": 1, "b": 1}),
        (["a", "b"], {"list": "path,label\na/1.jpg,0\nb/1.jpg,1"}, {"a": 1, "b": 1}),
        (
            ["a", "b"],
            {
                "out": "path,class,probability,known\na/1.jpg,b,0.5,true\nb/1.jpg,b,1,true",
                "prices": "a,3\nb,4",
            },
            {"a": 1, "b": 1},
        ),
    ],
)
def test_a_table_inside_the_folder(tmp_path, paths, tables, expected):
    assert sizes(read_labelled(make(tmp_path, *paths, **tables))) == expected


def test_folders_and_a_table_that_disagree_are_settled_by_a_flag(tmp_path):
    make(tmp_path, "a", "a/2.jpg", "b", labels="path,label\na/1.jpg,a\na/2.jpg,b\nb/1.jpg,b")
    with pytest.raises(UserError, match="--labels=folders or --labels=table"):
        read_labelled(tmp_path)
    assert sizes(read_labelled(tmp_path, LabelConfig(labels="folders"))) == {"a": 2, "b": 1}
    assert sizes(read_labelled(tmp_path, LabelConfig(labels="table"))) == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("paths", "message"),
    [(["train", "valid", "test"], "none in a class folder"), (["all.zip"], "unpack it")],
)
def test_a_folder_with_no_labels_is_refused(tmp_path, paths, message):
    with pytest.raises(UserError, match=message):
        read_labelled(make(tmp_path, *paths))


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ('path, label\nx/1.jpg, "a, b"\nx/2.jpg, "a, c"', {}, ["a, b", "a, c"]),
        (",image,choice\n0,/data/x/1.jpg,a\n1,C:\\data\\x\\2.jpg,b", {}, ["a", "b"]),
        ("id,breed\n1,a\n2,b", {}, ["a", "b"]),
        ("path,label\nx/1.jpg,a\0\0\nx/2.jpg,b", {}, ["a", "b"]),
        ("path,label\nx/1.jpg,7\nx/2.jpg,8", {}, ["7", "8"]),
        ('path,label,note\nx/1.jpg,a,"two\nlines"\nx/2.jpg,b,', {}, ["a", "b"]),
        (
            "shot,colour,kind\n1,red,a\n2,red,b",
            {"path_column": "Shot", "label_column": "kind", "image_dir": "{root}/x"},
            ["a", "b"],
        ),
        ("x/1.jpg,9,a\nx/2.jpg,9,b", {"label_column": "3"}, ["a", "b"]),
    ],
)
def test_tables(tmp_path, text, flags, expected):
    make(tmp_path, "x/1.jpg", "x/2.jpg", labels=text)
    config = LabelConfig(**{name: value.format(root=tmp_path) for name, value in flags.items()})
    found = read_labelled(tmp_path / "labels.csv", config).paths()
    assert found == {name: [f"{tmp_path}/x/{n}.jpg"] for n, name in enumerate(expected, 1)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nx/1.jpg,a, b\nx/2.jpg,a, c", "line 2: 3 cells for 2 columns"),
        ("path,label,note\nx/1.jpg,a,\nx/2.jpg,a,\nx/3.jpg,a, c,", "line 4: 4 cells"),
        ('path,label\nx/1.jpg,a\nx/2.jpg,"b\nx/3.jpg,c\n', "line 3: a quote is not closed"),
        (
            'path,label,note\nx/1.jpg,a,"5 inch\nx/2.jpg,b,\nx/3.jpg,b,7"\n',
            "line 2: a quote is not closed",
        ),
        (",path\n0,x/1.jpg\n1,x/2.jpg", r"columns are \(unnamed\), path. Pass --label_column"),
        ("0,x/1.jpg\n1,x/2.jpg", "--label_column"),
        ("file,colour,kind\nx/1.jpg,red,a", "columns are file, colour, kind"),
        ("file,cat,dog\nx/1.jpg,1,1", "line 2: the image is both cat and dog"),
        ("id,breed\n1,a\n2,b", "could be any of x/1.jpg, y/1.jpg; pass --image_dir"),
        ("path,label\nz/8.jpg,a", "--image_dir"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    make(tmp_path, "x/1.jpg", "x/2.jpg", "x/3.jpg", "y/1.jpg", labels=text)
    with pytest.raises(UserError, match=message):
        read_labelled(tmp_path / "labels.csv")


def test_a_missing_photo_is_not_taken_for_its_namesake(tmp_path):
    make(tmp_path, "2.jpg", "thumbs/1.jpg", labels="path,label\n1.jpg,a\n2.jpg,b")
    assert read_labelled(tmp_path / "labels.csv").paths()["a"] == [f"{tmp_path}/1.jpg"]


LABELS = (
    st.text(st.sampled_from(list("ab é猫,;|\"'=1")), min_size=1)
    .map(lambda text: " ".join(text.split()))
    .filter(bool)
)


@given(
    st.lists(LABELS, min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(["Image Path", "LABEL", "id", "notes"]),
    st.sampled_from(["", "\ufeff", "My photos\n\n"]),
)
def test_any_table_that_csv_writes_is_read_back(
    tmp_path_factory, labels, separator, ending, quoting, columns, start
):
    text = io.StringIO()
    writer = csv.DictWriter(
        text, columns, delimiter=separator, lineterminator=ending, quoting=quoting
    )
    writer.writeheader()
    for number, label in enumerate(labels):
        writer.writerows(
            [{"Image Path": f"a b/{number}.jpg", "LABEL": label, "id": number, "notes": "x, y"}, {}]
        )
    (path := tmp_path_factory.mktemp("table") / "labels.csv").write_bytes(
        (start + text.getvalue()).encode()
    )
    assert Table.read(str(path)).labels() == {
        f"a b/{n}.jpg": label for n, label in enumerate(labels)
    }


def test_a_table_on_windows_has_its_folder(monkeypatch):
    monkeypatch.setattr(os, "path", ntpath)
    assert files.split("C:\\data\\labels.csv") == ("C:\\data", "labels.csv")
    assert files.is_absolute("C:/data/1.jpg")
