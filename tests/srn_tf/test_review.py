"""Holdout scoring, `review`, `--explain` and `--sort_into`."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from srn_tf import Classifier, UserError, evaluate, predict, review
from srn_tf.classifying import sorting
from tests.helpers import encode, picture, write_class, write_classes


@pytest.fixture
def run(model_dir, capsys):
    def call(command, *flags):
        capsys.readouterr()
        command.main([f"--model_dir={model_dir}", *flags])
        return capsys.readouterr().out

    return call


@pytest.fixture
def enrolled(tmp_path):
    return write_classes(tmp_path / "enrolled", 4, range(5))


def test_the_holdout_figure_is_the_one_in_predicts_csv(run, enrolled, tmp_path):
    holdout = write_classes(tmp_path / "holdout", 5, range(20, 26))
    write_class(holdout / "class00", range(30, 33), name="class01")
    (holdout / "class02").rename(holdout / "CLASS02")
    rows = list(csv.DictReader(io.StringIO(run(predict, f"--support_dir={enrolled}", holdout))))
    known = [row for row in rows if "class04" not in row["path"]]
    wrong = {row["path"] for row in known if f"/{row['class']}/" not in row["path"].lower()}
    shutil.copy(enrolled / "class03/00.png", holdout / "class00/same.png")
    (holdout / "class03/again.jpg").write_bytes(
        encode(picture("class03", 1, 40), "JPEG", quality=95)
    )
    found = json.loads(
        run(evaluate, f"--support_dir={enrolled}", f"--holdout_dir={holdout}", "--json")
    )
    assert found["accuracy"] == pytest.approx(1 - len(wrong) / len(known)) and found["photos"] == 27
    assert found["interval"][0] < found["accuracy"] < found["interval"][1]
    assert {mistake["path"] for mistake in found["mistakes"]} == wrong and len(wrong) == 3
    assert found["confusions"] == [{"class": "class00", "predicted": "class01", "photos": 3}]
    assert found["recall"]["class00"] == pytest.approx(6 / 9)
    assert found["unknown_admitted"] == np.mean(
        [row["known"] == "true" for row in rows if row not in known]
    )
    assert {leak["path"].rpartition("/")[2] for leak in found["left_out"]} == {
        "same.png",
        "again.jpg",
    }
    text = run(evaluate, f"--support_dir={enrolled}", f"--holdout_dir={holdout}")
    assert "on 27 photos of 4 classes" in text and "30.png: taken for class01" in text


def test_a_holdout_that_can_tell_nothing_gives_no_figure(model_dir, enrolled, support):
    classifier = Classifier.load(model_dir).enroll(enrolled)
    for holdout, reason in ((enrolled, "itself enrolled"), (support, "none of the enrolled")):
        with pytest.raises(UserError, match=reason):
            classifier.evaluate(holdout)


def test_the_operating_point_stays_in_the_bank(run, enrolled, tmp_path):
    bank, query = tmp_path / "bank", enrolled / "class00/00.png"
    run(
        predict,
        f"--support_dir={enrolled}",
        f"--save_bank={bank}",
        "--min_probability=1",
        "--keep_known=0.01",
    )
    assert run(predict, f"--bank={bank}", query).endswith("false\n")
    assert run(predict, f"--bank={bank}", "--min_probability=0", "--keep_known=1", query).endswith(
        "true\n"
    )


def test_review_finds_a_mislabel_a_shared_photo_and_a_new_class(run, enrolled, tmp_path):
    write_class(enrolled / "class00", [40], name="class02")
    found = json.loads(run(review, f"--support_dir={enrolled}", "--json"))
    assert (
        found["suspects"][0].items()
        >= {
            "path": f"{enrolled}/class00/40.png",
            "class": "class00",
            "likely_class": "class02",
        }.items()
    )
    (enrolled / "class01/twin.jpg").write_bytes(
        encode(picture("class03", 2, 40), "JPEG", quality=95)
    )
    pool = write_classes(tmp_path / "pool", 5, range(10, 18))
    found = json.loads(
        run(review, f"--support_dir={enrolled}", f"--unlabelled_dir={pool}", "--count=3", "--json")
    )
    assert [group["classes"] for group in found["duplicates"]] == [["class01", "class03"]]
    assert "/class04/" in found["to_label"][0] and len(found["to_label"]) == 3
    assert found["new_classes"] and all(
        "/class04/" in path for group in found["new_classes"] for path in group
    )


def test_from_no_labels_review_suggests_one_photo_of_each_kind(run, tmp_path):
    pool = write_classes(tmp_path / "pool", 6)
    found = json.loads(run(review, f"--unlabelled_dir={pool}", "--count=6", "--json"))
    assert len({path.split("/")[-2] for path in found["to_label"]}) == 6


def test_explaining_and_sorting_copy_but_never_overwrite(run, enrolled, tmp_path):
    inbox, out = tmp_path / "inbox", tmp_path / "sorted"
    write_class(inbox / "a", [7], name="class01")
    (inbox / "b").mkdir()
    (inbox / "b/07.png").write_bytes(encode(picture("class01", 8)))
    write_class(inbox / "c", [9], name="stranger")
    flags = (
        f"--support_dir={enrolled}",
        f"--sort_into={out}",
        "--explain",
        "--keep_known=0.9",
        inbox,
    )
    for _ in range(2):
        rows = list(csv.DictReader(io.StringIO(run(predict, *flags))))
    assert all(rows[0][key].startswith(f"{enrolled}/class01/") for key in ("nearest", "nearest_3"))
    copies = {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*.png")}
    sources = {
        "class01/07.png": "a/07.png",
        "class01/07 (2).png": "b/07.png",
        "_unknown/09.png": "c/09.png",
    }
    assert copies == {name: (inbox / source).read_bytes() for name, source in sources.items()}


@pytest.mark.parametrize("name", ["../up", "/etc", "..", "a/../../b", "C:\\x", "a\0b", "x" * 999])
def test_a_class_name_cannot_lead_out_of_the_folder(name, tmp_path):
    folder = sorting.class_folder(tmp_path, name)
    folder.mkdir(parents=True)
    assert tmp_path in folder.resolve().parents
