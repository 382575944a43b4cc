import os
import pathlib
import tempfile

import pytest
from hypothesis import settings

os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["SE_OFFLINE"] = os.environ["SE_AVOID_STATS"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["HF_ASSETS_CACHE"] = (_assets := tempfile.TemporaryDirectory()).name

from pipeline.records.build import build_records
from pipeline.records.config import SourceConfig
from srn_tf import train
from srn_tf.runtimes import startup
from tests import helpers

startup.import_tensorflow(own_process=True)

import tensorflow as tf  # noqa: E402

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)
tf.config.list_logical_devices()
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def build(tmp_path):
    """Builds records in this process, which is quicker than a pool for so few images."""

    def run(source, output="records", **options):
        config = SourceConfig(source=str(source), **{"image_size": helpers.SIZE} | options)
        return build_records(config, tmp_path / output, ["--runner=FnApiRunner"])

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and returns its one line of error."""

    def run(command, *arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            command.main(arguments)
        errors = capsys.readouterr().err.splitlines()
        assert exit_.value.code == 1
        assert errors[-1].startswith("error: ")
        assert not any("Traceback" in line for line in errors)
        return errors[-1]

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return helpers.write_classes(tmp_path_factory.mktemp("photos"), 20, range(10))


@pytest.fixture(scope="session")
def records(photos, tmp_path_factory):
    config = SourceConfig(source=str(photos), image_size=helpers.SIZE)
    return build_records(config, tmp_path_factory.mktemp("records"))


@pytest.fixture(scope="session")
def model_dir(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train.main([*helpers.QUICK, f"--records_dir={records.folder}", f"--model_dir={folder}"])
    return folder


@pytest.fixture(scope="session")
def support(tmp_path_factory):
    """Three new classes of one, two and four photos."""
    root = tmp_path_factory.mktemp("support")
    for name, count in (("ant", 1), ("bee", 2), ("cat", 4)):
        helpers.write_class(root / name, range(count))
    return root


@pytest.fixture(scope="session")
def tiny_preset(tmp_path_factory):
    """A keras-hub preset folder with a small DINOv2 of random weights."""
    import keras
    import keras_hub
    import numpy as np

    keras.utils.set_random_seed(0)
    shape = (helpers.SIZE, helpers.SIZE, 3)
    backbone = keras_hub.models.DINOV2Backbone(
        4, 2, 32, 2, 64, image_shape=shape, position_embedding_shape=shape
    )
    random = np.random.default_rng(0)
    for weight in backbone.trainable_weights:
        if "position" not in weight.path:
            weight.assign(weight.numpy() + random.normal(0, 0.1, weight.shape))
    folder = tmp_path_factory.mktemp("preset")
    backbone.save_to_preset(str(folder))
    return folder


@pytest.fixture(scope="session")
def dinov2():
    """The real DINOv2-small, if it has been downloaded."""
    import huggingface_hub

    from srn_tf import registry
    from srn_tf.models import presets

    cached = huggingface_hub.try_to_load_from_cache(
        "facebook/dinov2-small",
        "model.safetensors",
        revision=presets.REVISIONS[registry.DEFAULT_PRESET],
    )
    if not isinstance(cached, str):
        pytest.skip("needs the facebook/dinov2-small weights in the Hugging Face cache")
    return "hf://facebook/dinov2-small"


@pytest.fixture(scope="session")
def real_data():
    """The folder that BUILD_NOTES.md describes, if SRN_TF_DATA names it."""
    if not os.environ.get("SRN_TF_DATA"):
        pytest.skip("needs SRN_TF_DATA")
    return pathlib.Path(os.environ["SRN_TF_DATA"])


@pytest.fixture(scope="session")
def hard_records(tmp_path_factory):
    """Classes that an untrained network can hardly tell apart, and a trained one can."""
    folder = tmp_path_factory.mktemp("hard")
    for name in range(40):
        (folder / f"photos/{name}").mkdir(parents=True)
        for number in range(16):
            pixels = helpers.hard_picture(name, number)
            (folder / f"photos/{name}/{number}.png").write_bytes(helpers.encode(pixels))
    config = SourceConfig(source=str(folder / "photos"), image_size=helpers.SIZE)
    return build_records(config, folder / "records", ["--runner=FnApiRunner"])
