"""Each benchmark's forms, as small files in the exact layouts."""

import json
import os
import pickle

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import contents, encode, picture, write_class
from tfrecords_tools.common.errors import UserError

SPLITS = {"train": ["n01", "n02"], "val": ["n03"], "test": ["n04"]}
CIFAR = {"train": ["apple", "train"], "val": ["camel"], "test": ["baby"]}


def expected(splits):
    return {
        (split, name): sorted(picture(name, n).tobytes() for n in range(3))
        for split, names in splits.items()
        for name in names
    }


def arrays(names):
    """Interleaved pixels and labels."""
    pairs = [(picture(name, n), label) for n in range(3) for label, name in enumerate(names)]
    return np.stack([pixels for pixels, _ in pairs]), [label for _, label in pairs]


def dump(path, value, protocol=2):
    path.write_bytes(pickle.dumps(value, protocol))


def split_folders(root, split, names):
    for name in names:
        write_class(root / split / name, range(3))


def mini_csv(root, split, names):
    (root / "images").mkdir(exist_ok=True)
    rows = [(f"{name}{n}.png", name, n) for name in names for n in range(3)]
    for file, name, n in rows:
        (root / "images" / file).write_bytes(encode(picture(name, n)))
    (root / f"{split}.csv").write_text(
        "filename,label\n" + "".join(f"{f},{c}\n" for f, c, _ in rows)
    )


def mini_cache(root, split, names):
    pixels, labels = arrays(names)
    rows = {n.encode(): np.flatnonzero(np.equal(labels, i)).tolist() for i, n in enumerate(names)}
    split = split.replace("val", "validation")
    dump(root / f"mini-imagenet-cache-{split}.pkl", {b"image_data": pixels, b"class_dict": rows})


def mini_category(root, split, names):
    pixels, labels = arrays(names)
    content = {
        "data": pixels,
        "labels": labels,
        "catname2label": {n: i for i, n in enumerate(names)},
    }
    split = split.replace("train", "train_phase_train")
    dump(root / f"miniImageNet_category_split_{split}.pickle", content, protocol=5)


def tiered_png(root, split, names):
    pixels, labels = arrays(names)
    dump(
        root / f"{split}_images_png.pkl",
        [np.frombuffer(encode(p), np.uint8)[:, None] for p in pixels],
    )
    dump(
        root / f"{split}_labels.pkl",
        {"label_specific": np.array(labels), "label_specific_str": names},
    )


def tiered_npz(root, split, names):
    pixels, labels = arrays(names)
    np.savez_compressed(root / f"{split}_images.npz", images=pixels[..., ::-1])
    dump(root / f"{split}_labels.pkl", {"labels": labels, "label_specific_str": names})


def meta_dataset(root, split, names):
    every = [name for group in SPLITS.values() for name in group]
    spec = {
        "classes_per_split": {"TRAIN": 2, "VALID": 1, "TEST": 1},
        "class_names": dict(enumerate(every)),
    }
    (root / "dataset_spec.json").write_text(json.dumps(spec))
    for name in names:
        with tf.io.TFRecordWriter(str(root / f"{every.index(name)}.tfrecords")) as writer:
            for n in range(3):
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(encode(picture(name, n)))
                example.features.feature["label"].int64_list.value.append(every.index(name))
                writer.write(example.SerializeToString())


@pytest.mark.parametrize(
    ("dataset", "form"),
    [
        *(("mini_imagenet", form) for form in (split_folders, mini_csv, mini_cache, mini_category)),
        *(("tiered_imagenet", form) for form in (split_folders, tiered_png, tiered_npz)),
        ("meta_dataset", meta_dataset),
    ],
)
def test_every_form_gives_the_same_pixels_and_classes(tmp_path, build, dataset, form):
    (root := tmp_path / "in").mkdir()
    for split, names in SPLITS.items():
        form(root, split, names)
    assert contents(build(root, dataset=dataset)) == expected(SPLITS)


@pytest.mark.parametrize(("dataset", "prefix"), [("cifar_fs", "CIFAR_FS"), ("fc100", "FC100")])
def test_cifar_pickles_and_folders(tmp_path, build, dataset, prefix):
    (pickles := tmp_path / "pickles").mkdir()
    for split, names in CIFAR.items():
        pixels, labels = arrays(names)
        dump(pickles / f"{prefix}_{split}.pickle", {"data": pixels, "labels": labels})
        for name in names:
            write_class(tmp_path / "in" / "train" / name, range(2))
            write_class(tmp_path / "in" / "test" / name, [2])
    assert contents(build(tmp_path / "in", dataset=dataset)) == expected(CIFAR)
    numbered = {
        (s, f"{s}_{CIFAR[s].index(n)}"): images for (s, n), images in expected(CIFAR).items()
    }
    assert contents(build(pickles, "other", dataset=dataset)) == numbered


def test_a_prepared_tfds_builder(tmp_path, build):
    import tensorflow_datasets as tfds

    names = [name for group in CIFAR.values() for name in group]

    class Cifar100(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("3.0.2")

        def _info(self):
            label = tfds.features.ClassLabel(names=names)
            features = {"image": tfds.features.Image(), "label": label, "coarse_label": label}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples([0, 1]), "test": self._generate_examples([2])}

        def _generate_examples(self, numbers):
            for name in [*names, -1]:
                for n in numbers:
                    example = {"image": picture(str(name), n), "label": name, "coarse_label": 0}
                    yield f"{name}{n}", example

    Cifar100(data_dir=tmp_path / "tfds").download_and_prepare()
    assert contents(build(tmp_path / "tfds", dataset="cifar_fs")) == expected(CIFAR)
    resplit = build(tmp_path / "tfds", "resplit", dataset="tfds:cifar100")
    assert sorted(contents(resplit).values()) == sorted(expected(CIFAR).values())
    assert resplit.manifest.left_out == [
        f"{s} images with no class" for s in ("test: 1", "train: 2")
    ]


def test_a_pickle_cannot_run_code(tmp_path, build):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for split in SPLITS:
        dump(tmp_path / f"CIFAR_FS_{split}.pickle", {"data": Trap()})
    with pytest.raises(UserError, match="not plain data"):
        build(tmp_path, dataset="cifar_fs")
    assert not (tmp_path / "sprung").exists()


def test_cub_split_and_crop(tmp_path, build):
    root, names = tmp_path / "in" / "CUB_200_2011", ["001.A", "002.B", "004.D", "007.G"]
    for name in names:
        write_class(root / "images" / name, [0], size=40)
    (root / "images.txt").write_text("".join(f"{i} {n}/00.png\n" for i, n in enumerate(names)))
    (root / "bounding_boxes.txt").write_text("".join(f"{i} 3.0 5.0 16.0 16.0\n" for i in range(4)))
    write_class(root / "images" / names[0], [1])  # Not in images.txt.
    records = build(root.parent, dataset="cub", crop=True)
    assert records.manifest.crop
    assert contents(records) == {
        (split, name): [picture(name, 0, 40)[5:21, 3:19].tobytes()]
        for split, name in zip(["train", "val", "test", "train"], names, strict=True)
    }


def test_omniglot_rotations_are_classes(tmp_path, build):
    for folder in ("Hebrew/character01", "Gurmukhi/character41", "Gurmukhi/character42"):
        write_class(tmp_path / "in" / "images_background" / folder, [0])
    records = build(tmp_path / "in", dataset="omniglot")
    assert [len(split.classes) for split in records.splits()] == [4, 4, 4]
    turned = np.rot90(picture("character42", 0)).tobytes()
    assert contents(records)["test", "Gurmukhi/character42/rot090"] == [turned]


@pytest.mark.parametrize(
    ("dataset", "folder", "lists"),
    [
        ("cifar_fs", "cifar100", "cifar-fs"),
        ("fc100", "cifar100", "fc100"),
        ("omniglot", "omniglot", "omniglot-vinyals"),
    ],
)
def test_standard_splits_are_the_published_ones(real_data, dataset, folder, lists):
    from pipeline.records.splits import read_split_dir
    from pipeline.sources import DATASETS
    from pipeline.sources.source import Request

    source = DATASETS[dataset].read(Request(str(real_data / folder), dataset, None))
    assert source.splits == read_split_dir(str(real_data / "splits" / lists))
    assert {len(images) for images in source.classes.values()} in ({600}, {20})
