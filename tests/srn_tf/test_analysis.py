import json
import re
import shutil

import numpy as np
import pytest
import scipy.linalg

from srn_tf import evaluate, tables
from srn_tf.evaluation import accuracy, baselines, shifts
from srn_tf.models.folder import Model
from srn_tf.models.network import NetworkSpec, SemanticRegularizationNetwork
from srn_tf.report import __main__ as report
from srn_tf.runtimes.embedder import Embedder
from tests.helpers import picture, write_class
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec

SMALL = ["--ways=4", "--queries=5", "--episodes=50", "--json"]


@pytest.fixture
def noisy(records):
    """Embeddings of the test split on which methods make mistakes."""
    random, labels = np.random.default_rng(0), records["test"].labels
    return (random.normal(size=(4, 64))[labels] + random.normal(0, 3, (40, 64))).astype(np.float32)


def test_evaluate_records_how_it_measured(model_dir, records, capsys):
    evaluate.main(
        [f"--model_dir={model_dir}", f"--records_dir={records.folder}", *SMALL, "--seed=7"]
    )
    found = json.loads(capsys.readouterr().out)
    assert [(r["ways"], r["shots"]) for r in found["results"]] == [(4, 1), (4, 5)]
    assert all(0.9 < r["accuracy"] <= 1 and 0 <= r["ci95"] < 0.05 for r in found["results"])
    how = {
        "split": "test",
        "episodes": 50,
        "seed": 7,
        "views": 1,
        "crop": False,
        "outside_weights": None,
    }
    assert found.items() >= how.items()


@pytest.mark.parametrize("spec", [EpisodeSpec(3, 2, 4), EpisodeSpec(3, 4, 9, True, True)])
def test_the_fast_path_equals_describe_and_score(model_dir, records, noisy, spec):
    head, sampler = Model.load(model_dir).network.head, EpisodeSampler(records["test"], spec, 0)
    found = accuracy.run_episodes(accuracy.head_method(head, noisy), sampler, 20).accuracies
    for index in range(20):
        episode = sampler.sample(index)
        e, query = noisy[episode.images[0]], episode.query[0]
        answers = np.argmax(head.score(e[query], head.describe(e, episode.support[0])), axis=1)
        assert found[index] == pytest.approx((answers == np.nonzero(query)[0]).mean())
    assert 0.34 < found.mean() < 0.95


def test_the_interval():
    mean, interval = accuracy.mean_and_interval(np.tile([0.0, 1.0], 5000))
    assert (mean, interval) == pytest.approx((0.5, 1.96 * 0.5 / 100), rel=1e-3)


@pytest.mark.parametrize("name", tables.BASELINES)
def test_each_baseline_ignores_padding_and_beats_chance(records, noisy, name):
    method = baselines.baseline_method(name, noisy)
    sampler = EpisodeSampler(records["test"], EpisodeSpec(4, 5, 5), 0)
    assert accuracy.run_episodes(method, sampler, 50).accuracies.mean() > 0.5
    codes, mask = np.asarray(method.support_codes), np.tile(np.float32([1, 1, 0]), (1, 4, 1))
    support = codes[:12].reshape(1, 4, 3, 64)
    other = np.where(mask[..., None], support, codes[-1])
    np.testing.assert_allclose(
        *(method.compare(s, mask, codes[None]) for s in (support, other)), atol=1e-5
    )


def test_ridge_regression_equals_its_primal_form(noisy):
    support, labels = noisy[:8].astype(float), np.repeat(np.eye(4), 2, axis=0)
    weights = np.linalg.solve(support.T @ support + 3 * np.eye(64), support.T @ labels)
    found = baselines.ridge_regression(
        noisy[:8].reshape(1, 4, 2, 64), np.ones((1, 4, 2), "f"), noisy[None], 3.0
    )
    np.testing.assert_allclose(found[0], noisy @ weights, atol=1e-4)


def test_frechet_distance_equals_its_textbook_form():
    random = np.random.default_rng(0)
    left, right = random.normal(size=(25, 6)), random.normal(1, 2, (75, 6))
    a, b = np.cov(left.T), np.cov(right.T)
    expected = np.square(left.mean(0) - right.mean(0)).sum() + np.trace(
        a + b - 2 * scipy.linalg.sqrtm(a @ b).real
    )
    assert shifts.frechet_distance(left, right) == pytest.approx(expected)


def test_shrinking_the_space_does_not_lower_the_relative_meta_shift(records, noisy):
    head = NetworkSpec("conv4", 16).make_head((1, 1, 64))
    large, small = (
        shifts.meta_shift(head, accuracy.Method(c, c, None), records["test"])
        for c in (noisy, noisy / 4)
    )
    assert large.distances.shape == (4, 500)
    np.testing.assert_allclose(small.distances * 4, large.distances, rtol=1e-4)
    np.testing.assert_allclose(small.relative, large.relative, rtol=1e-4)


def test_trained_classes_are_refused_by_images_but_not_by_bare_names(
    model_dir, records, photos, build, tmp_path, refused
):
    trained = records["train"].classes[:4]
    for position, name in enumerate(trained):
        shutil.copytree(photos / name, tmp_path / f"renamed/test/{position}")
        write_class(tmp_path / "namesakes/test" / name, range(10), name=f"new{position}")
    for source in ("renamed", "namesakes"):
        write_class(tmp_path / source / "val" / "other")
        build(tmp_path / source, f"{source}_records")
    flags = [f"--model_dir={model_dir}", *SMALL]
    assert "trained on 4" in refused(evaluate, *flags, f"--records_dir={tmp_path}/renamed_records")
    evaluate.main([*flags, f"--records_dir={tmp_path}/namesakes_records"])
    assert "trained on" in refused(
        evaluate, *flags, f"--records_dir={records.folder}", "--split=train"
    )
    larger = build(photos, "larger", image_size=20)
    assert "--image_size=16" in refused(evaluate, *flags, f"--records_dir={larger.folder}")


def test_mirror_averaging_and_the_cache(records, tmp_path):
    network = SemanticRegularizationNetwork(NetworkSpec("conv4", 16, mirror_average=True))
    pixels = picture("a", 0)[None]
    np.testing.assert_allclose(network.embed(pixels), network.embed(pixels[:, :, ::-1]), atol=1e-5)
    first = Embedder(network, str(tmp_path)).embed_split(records["val"])
    one_view = SemanticRegularizationNetwork(NetworkSpec("conv4", 16), network.backbone)
    assert not np.allclose(Embedder(one_view, str(tmp_path)).embed_split(records["val"]), first)
    network.embed = None
    np.testing.assert_array_equal(
        Embedder(network, str(tmp_path)).embed_split(records["val"]), first
    )


def test_the_report_is_self_contained_and_names_stay_text(model_dir, build, tmp_path):
    for name in ("<script>alert(1)<", 'a"b', "$x^$", "{{7*7}}"):
        write_class(tmp_path / "in/test" / name)
    write_class(tmp_path / "in/val/other")
    flags = [f"--records_dir={build(tmp_path / 'in').folder}", f"--output={tmp_path}/r.html"]
    report.main(
        [f"--model_dir={model_dir}", f"--baseline_dir={model_dir}", "--episodes=20", *flags]
    )
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)&lt;" in page and "{{7*7}}" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    for heading in (
        "Paired difference",
        "Weakest",
        "confused",
        "Meta shift",
        "t-SNE",
        "Semantic basis",
    ):
        assert heading in page
    assert page.count("<td>0.0 ± 0.0") >= 4  # A model is exactly as good as itself.


def test_a_lone_image_is_embedded_as_in_a_batch_but_never_alone(model_dir, records, monkeypatch):
    network, sizes = Model.load(model_dir).network, []
    embed, together = network.embed, Embedder(network).embed_split(records["test"])
    monkeypatch.setattr(network, "embed", lambda pixels: sizes.append(len(pixels)) or embed(pixels))
    alone = Embedder(network).embed_split(records["test"], np.array([3]))
    np.testing.assert_allclose(alone, together[3:4], atol=1e-4)
    assert sizes == [2]
