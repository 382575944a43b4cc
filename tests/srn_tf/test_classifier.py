import copy
import csv
import io
import logging
import shutil

import numpy as np
import pytest
from PIL import Image

from srn_tf import Classifier, UserError, predict, registry
from srn_tf.classifying.bank import Bank
from srn_tf.classifying.fitted import FittedClassifier
from srn_tf.models import presets
from srn_tf.models.lazy import LazyModel
from tests.helpers import SIZE, encode, picture, write_class, write_classes
from tfrecords_tools.images import decoding


@pytest.fixture
def classifier(model_dir, support):
    return Classifier.load(model_dir).enroll(support)


def test_every_kind_of_input_gives_the_same_answer(classifier, tmp_path):
    pixels = picture("bee", 50)
    (path := tmp_path / "bee.png").write_bytes(encode(pixels))
    found = classifier.predict(
        [pixels, encode(pixels), Image.fromarray(pixels), path, tmp_path, b""], 5
    )
    assert [p.class_name for p in found] == ["bee"] * 5 + [""]
    # A row's place in the batch can change its last bits.
    expected = tuple((name, pytest.approx(p, abs=1e-6)) for name, p in found[0].ranking)
    assert [p.ranking for p in found[:5]] == [expected] * 5
    assert sum(p for _, p in found[0].ranking) == pytest.approx(1)
    assert (found[4].path, found[5].error) == (str(path), "empty file")


def test_classes_come_and_go_and_the_bank_keeps_them(classifier, model_dir, support, tmp_path):
    query = picture("dog", 9)
    classifier.enroll("dog", [picture("dog", 0), picture("dog", 0)]).enroll(support).remove("ant")
    classifier.enroll({"dog": picture("dog", 1)})
    assert classifier.classes == {"bee": 2, "cat": 4, "dog": 2}
    classifier.save(tmp_path / "bank")
    assert Classifier.load(model_dir, tmp_path / "bank").predict(query) == classifier.predict(query)
    assert classifier.predict(query)[0].class_name == "dog"
    assert classifier.remove("dog", "bee").predict(query)[0].ranking == (("cat", 1.0),)


def test_bad_input_changes_nothing(classifier):
    for attempt in (
        lambda: classifier.enroll({"fine": picture("a", 0), "broken": b"junk"}),
        lambda: classifier.enroll("x", "nowhere.jpg"),
        lambda: classifier.remove("ant", "absent"),
    ):
        with pytest.raises(UserError):
            attempt()
    assert classifier.classes == {"ant": 1, "bee": 2, "cat": 4}


def test_a_bank_replaces_a_bank_but_no_other_file(
    classifier, model_dir, support, tmp_path, refused
):
    classifier.save(tmp_path / "bank")
    classifier.remove("ant").save(tmp_path / "bank")
    assert set(Bank.load(tmp_path / "bank").classes) == {"bee", "cat"}
    (photo := tmp_path / "new.png").write_bytes(before := encode(picture("bee", 9)))
    flags = (f"--model_dir={model_dir}", f"--support_dir={support}")
    assert "will not overwrite" in refused(predict, *flags, "--save_bank", photo)
    with pytest.raises(UserError, match="will not overwrite"):
        classifier.save(photo)
    assert photo.read_bytes() == before


def test_a_tilde_means_the_home_folder(model_dir, support, tmp_path, monkeypatch):
    shutil.copytree(model_dir, tmp_path / "home/model")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    flags = ["--model_dir=~/model", "--save_bank=~/bank", "--cache_dir=~/cache"]
    predict.main([*flags, f"--support_dir={support}"])
    shutil.copytree(support, tmp_path / "home/photos")
    classifier = Classifier.load("~/model", "~/bank").enroll("~/photos")
    assert classifier.predict("~/photos/bee")[0].class_name == "bee"
    classifier.save("~/again")
    assert {path.name for path in tmp_path.glob("*/*")} == {
        "model",
        "bank",
        "cache",
        "again",
        "photos",
    }
    assert not (tmp_path / "~").exists()


def test_bfloat16_answers_nearly_alike_and_keeps_out_of_the_float32_cache(
    classifier, model_dir, support, tmp_path
):
    query = picture("bee", 50)
    rough, exact = (
        Classifier.load(model_dir, None, tmp_path, precision).enroll(support).predict(query)[0]
        for precision in ("mixed_bfloat16", "float32")
    )
    assert exact == classifier.predict(query)[0]
    assert rough.class_name == "bee"
    assert 0 < abs(rough.probability - exact.probability) < 0.05


def test_a_bank_is_refused_by_other_weights(classifier):
    with pytest.raises(UserError, match="other weights"):
        Classifier(LazyModel.of(presets.starting_model("conv4", SIZE)), classifier.bank)


def test_a_bank_suits_any_head_on_its_backbone(classifier):
    other = Classifier(
        LazyModel.of(classifier.model.load().with_head(head="proto")), classifier.bank
    )
    assert other.predict(picture("bee", 9))[0].class_name == "bee"


def test_a_saved_bank_answers_without_being_fitted_again(
    classifier, model_dir, tmp_path, monkeypatch
):
    classifier.adapt([picture(name, 20) for name in ("ant", "bee", "cat")]).save(tmp_path / "bank")
    monkeypatch.setattr(FittedClassifier, "fit", None)
    again = Classifier.load(model_dir, tmp_path / "bank")
    assert again.predict(picture("bee", 9), 3) == classifier.predict(picture("bee", 9), 3)
    assert len(again.bank.unlabelled) == 3


def test_a_burst_counts_as_one_photo_and_is_named(classifier, caplog):
    logging.getLogger("srn_tf").addHandler(caplog.handler)
    large = picture("dog", 0, 64)
    frames = [encode(large[shift : shift + 62, :62], "JPEG", quality=90) for shift in range(3)]
    with_burst = copy.copy(classifier).enroll("dog", frames)
    assert "Near-copies" in caplog.text and with_burst.classes["dog"] == 3
    (kept,) = [
        digest for digest, photo in with_burst.bank.classes["dog"].items() if not photo.is_copy
    ]
    classifier.enroll("dog", [f for f in frames if decoding.digest(decoding.load(f, SIZE)) == kept])
    queries = [picture(name, 9) for name in ("dog", "cat", "stranger")]
    assert with_burst.predict(queries, 4) == classifier.predict(queries, 4)


def test_the_order_of_enrolment_and_photos_removed_again_change_nothing(model_dir, tmp_path):
    source = write_classes(tmp_path, 3, range(4))
    direct = Classifier.load(model_dir).enroll(source)
    write_class(source / "class00", range(4, 7))
    write_class(source / "gone", [0])
    roundabout = Classifier.load(model_dir).enroll(
        {p.name: sorted(p.iterdir())[::-1] for p in source.iterdir()}
    )
    (source / "class00/04.png").unlink()
    roundabout.remove_images(
        [
            source / "class00/04.png",
            source / "gone",
            picture("class00", 5),
            source / "class00/06.png",
        ]
    )
    assert roundabout.classes == direct.classes
    assert roundabout.predict(picture("x", 0), 3) == direct.predict(picture("x", 0), 3)
    with pytest.raises(UserError, match="not enrolled"):
        roundabout.remove_images([source / "class00/00.png", picture("x", 0)])
    assert roundabout.classes == direct.classes


def test_embed_gives_the_backbones_embeddings(classifier):
    pixels = np.stack([picture("a", 0), picture("b", 0)])
    np.testing.assert_allclose(
        classifier.embed(pixels), classifier.model.load().network(pixels), atol=1e-4
    )
    with pytest.raises(UserError, match="image 1"):
        classifier.embed([pixels[0], b"junk"])


@pytest.mark.parametrize("name", [*registry.METHODS, "srn"])
def test_every_inductive_method_can_be_enrolled(name, model_dir, support, refused):
    if name != "srn" and registry.METHODS[name].transductive:
        flags = (f"--method={name}", f"--support_dir={support}", support)
        assert "not enrolled or exported" in refused(predict, *flags)
        return
    found = (
        Classifier.load(model_dir, method=name)
        .enroll(support)
        .predict([picture(n, 9) for n in ("ant", "cat")])
    )
    assert [(p.class_name, p.probability > 0.5) for p in found] == [("ant", True), ("cat", True)]


def test_predict_writes_csv_in_which_names_stay_text(model_dir, tmp_path, capsys):
    for name in ("=1+1", 'a,"b"'):
        write_class(tmp_path / "classes" / name, range(3))
    write_class(tmp_path / "inbox", [7], name="=1+1")
    (tmp_path / "inbox/broken.jpg").touch()
    predict.main(
        [
            f"--model_dir={model_dir}",
            f"--support_dir={tmp_path}/classes",
            f"--save_bank={tmp_path}/bank",
        ]
    )
    capsys.readouterr()
    predict.main(
        [f"--model_dir={model_dir}", tmp_path / "inbox", f"--bank={tmp_path}/bank", "--top_k=3"]
    )
    out, err = capsys.readouterr()
    (row,) = csv.DictReader(io.StringIO(out))
    assert list(row) == ["path", "class", "probability", "known", "class_2", "probability_2"]
    assert (row["class"], row["class_2"], row["path"]) == (
        "'=1+1",
        'a,"b"',
        f"{tmp_path}/inbox/07.png",
    )
    assert "broken.jpg: empty file" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("{image}", "no classes"),
        ("--support_dir={support}", "at least one image"),
        ("--support_dir={support} nowhere.jpg", "does not exist"),
        ("--support_dir={support}/cat {image}", "folder per class"),
        ("--support_dir={support} {image} {model}/model.json", "could not read"),
        ("--bank={image} {image}", "class bank format"),
        ("--support_dir={support} --model_dir={support} {image}", "not a model folder"),
    ],
)
def test_mistakes(model_dir, support, refused, flags, message):
    words = flags.format(support=support, model=model_dir, image=support / "ant/00.png").split()
    assert message in refused(predict, f"--model_dir={model_dir}", *words)


@pytest.mark.parametrize("name", ["model.json", "network.weights.h5", "data.npz"])
def test_a_damaged_model_is_refused(model_dir, tmp_path, name):
    path = shutil.copytree(model_dir, tmp_path / "model") / name
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 4] + bytes(len(data) // 2) + data[-len(data) // 4 :])
    with pytest.raises(UserError, match="damaged"):
        Classifier.load(tmp_path / "model")


@pytest.mark.slow
def test_the_pretrained_backbone_tells_real_products_apart(dinov2, real_data):
    names, grocery = ("Banana", "Leek", "Arla-Standard-Milk"), real_data / "grocery"
    classifier = Classifier.load().enroll(
        {n: sorted((grocery / n).glob("train_0[0-2].jpg")) for n in names}
    )
    found = classifier.predict([grocery / name / "test_00.jpg" for name in names])
    assert [(p.class_name, p.known) for p in found] == [(name, True) for name in names]
    assert not classifier.predict(real_data / "image-formats/assorted/hopper.jpg")[0].known
