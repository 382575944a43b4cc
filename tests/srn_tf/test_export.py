import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from srn_tf import Classifier, export
from srn_tf.methods.prototype import PrototypeHead
from srn_tf.models import presets
from tests import helpers
from tests.helpers import encode, picture

MANUAL = helpers.ROOT / "docs/serving.md"


def snippets(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def version(model_dir, support, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    export.main([f"--model_dir={model_dir}", f"--support_dir={support}", f"--export_dir={folder}"])
    return folder / "1"


@pytest.fixture(scope="module")
def call(version):
    loaded = tf.saved_model.load(str(version))

    def run(signature, **inputs):
        outputs = loaded.signatures[signature](**{k: tf.constant(v) for k, v in inputs.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    return run


@pytest.mark.slow
def test_a_session_without_the_project_answers_as_python_does(
    version, model_dir, support, tmp_path
):
    paths = []
    for number, name in enumerate(["ant", "bee", "cat", "stranger"] * 2):
        paths.append(tmp_path / f"{number}.image")
        paths[-1].write_bytes(
            encode(picture(name, 20, 16 + 9 * number), ["PNG", "JPEG"][number // 4])
        )
    status, out, err = helpers.finish(
        helpers.start("tests.session_client", version, *paths, __file__)
    )
    assert status == 0, err
    served, expected = json.loads(out), Classifier.load(model_dir).enroll(support).predict(paths, 3)
    assert served["class_names"] == [[name for name, _ in p.ranking] for p in expected] + [[""] * 3]
    assert served["known"] == [p.known for p in expected] + [False]
    assert served["error"] == [""] * 8 + ["unsupported format: send JPEG or PNG"]
    probabilities = [[p for _, p in prediction.ranking] for prediction in expected] + [[0] * 3]
    np.testing.assert_allclose(served["probabilities"], probabilities, atol=2e-3)


def test_pixels_and_bytes_agree_and_a_batch_of_bad_images_is_answered(call):
    pixels = np.stack([picture("cat", 9), picture("ant", 9)])
    for of_bytes, of_pixels, key in (
        ("embed", "embed_pixels", "embeddings"),
        ("serving_default", "classify_pixels", "probabilities"),
    ):
        found = call(of_bytes, image_bytes=[b"junk", *map(encode, pixels)])[key]
        np.testing.assert_allclose(found[1:], call(of_pixels, pixels=pixels)[key], atol=1e-5)
        assert call(of_bytes, image_bytes=[b"", b"junk"])["error"].all()


def test_own_descriptors_survive_a_servers_batching_and_padding(call):
    cats, dog = [encode(picture("cat", n)) for n in range(2)], encode(picture("dog", 0))
    # A server pads with a request's first element.
    sets = [cats, [dog, cats[0]], [dog, b"junk"], cats, cats]
    described = call("describe", image_bytes=sets, shots=[2, 1, 2, 0, 3])
    assert [bool(error) for error in described["error"]] == [False, False, True, True, True]
    cat_row, dog_row = described["descriptors"][:2]
    alone = call("describe", image_bytes=[[dog]], shots=[1])["descriptors"][0]
    np.testing.assert_allclose(alone, dog_row, atol=1e-5)
    padding = np.full_like(cat_row, cat_row[0])
    stale = np.concatenate([dog_row[:1] + 1, dog_row[1:]])
    rows = np.array(
        [
            [cat_row, dog_row, padding],
            [dog_row, padding, cat_row],
            [cat_row, stale, padding],
            [padding] * 3,
        ]
    )
    query = encode(picture("dog", 5))
    found = call(
        "classify",
        image_bytes=[query] * 4,
        descriptors=np.pad(rows, [(0, 0), (0, 0), (0, 7)], constant_values=cat_row[0]),
    )
    alone = call("classify", image_bytes=[query], descriptors=rows[:1, :2])["probabilities"][0]
    assert alone[1] > 0.5
    expected = [[*alone, 0], [alone[1], 0, alone[0]], [0] * 3, [0] * 3]
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-5)
    assert [error[:5] for error in found["error"]] == [b"", b"", b"stale", b"no de"]


def test_the_graph_keeps_tf_servings_contract(version):
    (graph,) = saved_model_pb2.SavedModel.FromString(
        (version / "saved_model.pb").read_bytes()
    ).meta_graphs
    operations = {op.name for op in graph.meta_info_def.stripped_op_list.op}
    assert not [name for name in operations if re.search("PyFunc|Xla|^_|>", name)]
    assert not any(f.attr["_XlaMustCompile"].b for f in graph.graph_def.library.function)
    served = {name: s for name, s in graph.signature_def.items() if not name.startswith("__")}
    assert len(served) == 6
    for name, signature in served.items():
        for key, tensor in [*signature.inputs.items(), *signature.outputs.items()]:
            assert tensor.tensor_shape.dim[0].size == -1
            assert re.search(rf"\| `{name}` \|.*`{key}`", MANUAL.read_text())


def answer_request(call, request):
    inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
    return call(request.model_spec.signature_name, **inputs)


def test_warm_up_requests_parse_and_run(version, call):
    records = tf.data.TFRecordDataset(str(version / "assets.extra/tf_serving_warmup_requests"))
    logs = [prediction_log_pb2.PredictionLog.FromString(r) for r in records.as_numpy_iterator()]
    answers = {
        log.predict_log.request.model_spec.signature_name: answer_request(
            call, log.predict_log.request
        )
        for log in logs
    }
    assert len(answers) == 6 and answers["serving_default"]["error"].tolist() == [b"", b""]


def rest_body(tmp_path):
    """Runs the manual's own line that makes the REST payload."""
    (tmp_path / "photo.jpg").write_bytes(encode(picture("cat", 9), "JPEG", quality=95))
    (line,) = [
        line
        for text in snippets("sh")
        for line in text.splitlines()
        if "request.json" in line and "base64" in line
    ]
    subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    return (tmp_path / "request.json").read_bytes()


def test_the_manuals_payloads_fit_the_signatures(call, tmp_path, monkeypatch):
    (instance,) = json.loads(rest_body(tmp_path))["instances"]
    found = call(
        "serving_default", **{k: [base64.b64decode(v["b64"])] for k, v in instance.items()}
    )
    assert found["class_names"][0, 0] == b"cat"
    assert json.loads(snippets("json")[0])["predictions"][0].keys() == found.keys()
    monkeypatch.chdir(tmp_path)
    exec(snippets("python")[0], scope := {})  # Builds the request; the next snippet sends it.
    assert answer_request(call, scope["request"])["class_names"][0, 0] == b"cat"


@pytest.mark.slow
def test_versions_count_up_and_do_not_lose_their_classes(version, model_dir, tmp_path, refused):
    shutil.copytree(version, tmp_path / "9")
    flags = [f"--model_dir={model_dir}", f"--export_dir={tmp_path}"]
    assert "ant, bee, cat" in refused(export, *flags)
    export.main([*flags, "--confirm_class_changes"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]
    assert "serving_default" not in tf.saved_model.load(str(tmp_path / "10")).signatures


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs the server on PATH")
def test_the_real_server(version, tmp_path):
    unshare = ["unshare", "--user", "--map-root-user", "--net"]
    (tmp_path / "batching.config").write_text(snippets("text")[0])
    rest_body(tmp_path)
    process = helpers.start("tests.server_client", version.parent, tmp_path, prefix=unshare)
    status, out, err = helpers.finish(process)
    assert status == 0, err
    assert json.loads(out)["predictions"][0]["class_names"][0] == "cat"


@pytest.fixture(scope="module")
def unchecked(version):
    """Calls a signature as the server does, without the check of shapes that Python adds."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        loaded = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(version))

    def run(name, **inputs):
        signature, find = loaded.signature_def[name], session.graph.get_tensor_by_name
        feeds = {
            find(signature.inputs[key].name)._as_tf_output(): value for key, value in inputs.items()
        }
        fetches = [find(tensor.name)._as_tf_output() for tensor in signature.outputs.values()]
        session._extend_graph()
        return session._call_tf_sessionrun(None, feeds, fetches, [], None)

    yield run
    session.close()


@pytest.mark.parametrize("name", ["classify_pixels", "embed_pixels"])
@pytest.mark.parametrize("shape", [(1, 64, 64, 3), (1, 3, 16, 16), (16, 16, 3), (3, 16, 16, 1)])
def test_the_graph_itself_refuses_wrong_shapes(unchecked, name, shape):
    assert all(
        len(output) == 2 for output in unchecked(name, pixels=np.zeros((2, 16, 16, 3), np.uint8))
    )
    with pytest.raises(tf.errors.InvalidArgumentError):
        unchecked(name, pixels=np.zeros(shape, np.uint8))


def test_inputs_with_unequal_rows_are_refused(unchecked):
    with pytest.raises(tf.errors.InvalidArgumentError, match="same number of rows"):
        unchecked(
            "classify",
            image_bytes=np.array([b""] * 2, object),
            descriptors=np.zeros((1, 1, 9), "f"),
        )


@pytest.mark.slow
def test_an_empty_batch_gets_an_empty_answer(unchecked):
    none, pixels = np.empty(0, object), {"pixels": np.zeros((0, 16, 16, 3), np.uint8)}
    for name, inputs in {
        "serving_default": {"image_bytes": none},
        "embed": {"image_bytes": none},
        "classify_pixels": pixels,
        "embed_pixels": pixels,
        "describe": {"image_bytes": none.reshape(0, 0), "shots": np.empty(0, np.int32)},
        "classify": {"image_bytes": none, "descriptors": np.zeros((0, 0, 0), np.float32)},
    }.items():
        assert {len(output) for output in unchecked(name, **inputs)} == {0}


def test_an_untrained_heads_descriptors_get_the_shot_correction():
    head, random = PrototypeHead((1, 1, 64), None), np.random.default_rng(0)
    classes = (random.normal(size=(20, 1, 64)) + random.normal(0, 1.5, (20, 55, 64))).astype("f")
    descriptors = head.describe(classes[:, :5], np.arange(5) < np.repeat([1, 5], 10)[:, None])
    answers = np.argmax(
        head.score(descriptors, head.encode(classes[:, 5:].reshape(-1, 64)).query), 1
    )
    assert np.mean(answers < 10) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_a_transformers_weights_are_stored_once_and_load_in_a_bare_session(
    tiny_preset, support, tmp_path
):
    presets.starting_model(str(tiny_preset), helpers.SIZE).save(tmp_path / "model")
    export.main(
        [
            f"--model_dir={tmp_path}/model",
            f"--support_dir={support}",
            f"--export_dir={tmp_path}/out",
        ]
    )
    (graph,) = saved_model_pb2.SavedModel.FromString(
        (tmp_path / "out/1/saved_model.pb").read_bytes()
    ).meta_graphs
    nodes = [
        *graph.graph_def.node,
        *(n for f in graph.graph_def.library.function for n in f.node_def),
    ]
    assert (
        max(len(n.attr["value"].tensor.tensor_content) for n in nodes if n.op == "Const")
        < 32 * 32 * 4
    )
    status, out, err = helpers.finish(
        helpers.start("tests.session_client", tmp_path / "out/1", support / "bee/00.png")
    )
    assert (status, json.loads(out)["class_names"][0][0]) == (0, "bee"), err
