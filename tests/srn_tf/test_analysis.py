import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

from srn_tf import evaluate
from srn_tf.evaluation import intervals, shifts
from srn_tf.methods import episodic
from srn_tf.methods.prototype import PrototypeHead
from srn_tf.models.folder import Model
from srn_tf.models.network import NetworkSpec, SemanticRegularizationNetwork
from srn_tf.report import __main__ as report
from srn_tf.runtimes.embedder import Embedder
from srn_tf.runtimes.keras_runtime import keras_runtime
from tests.helpers import encode, picture, write_class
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
    assert all(0.9 < r["accuracy"] <= 1 and 0.02 < r["ci95"] < 0.1 for r in found["results"])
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
    found = episodic.run_episodes(head, episodic.encode_all(head, noisy), sampler, 20).accuracies
    for index in range(20):
        episode = sampler.sample(index)
        e, query = noisy[episode.images[0]], episode.query[0]
        descriptors = head.describe(e, episode.support[0])
        answers = np.argmax(head.score(descriptors, head.encode(e[query]).query), axis=1)
        assert found[index] == pytest.approx((answers == np.nonzero(query)[0]).mean())
    assert 0.34 < found.mean() < 0.95


def test_the_interval():
    mean, interval = intervals.mean_and_interval(np.tile([0.0, 1.0], 5000))
    assert (mean, interval) == pytest.approx((0.5, 1.96 * 0.5 / 100), rel=1e-3)


def test_small_classes_give_their_real_shots_and_an_honest_interval(
    model_dir, build, tmp_path, capsys
):
    for name in "abc":
        write_class(tmp_path / "in/test" / name, range(2))
        (tmp_path / f"in/test/{name}/copy.jpg").write_bytes(
            encode(picture(name, 0), "JPEG", quality=95)
        )
    write_class(tmp_path / "in/val/other")
    flags = [
        f"--model_dir={model_dir}",
        f"--records_dir={build(tmp_path / 'in').folder}",
        "--ragged",
        "--shots=1,5,50",
    ]
    evaluate.main([*flags, "--json"])
    found = json.loads(capsys.readouterr().out)
    (result,) = found["results"]
    assert (result["ways"], result["shots"], result["photos"], found["near_copies"]) == (3, 1, 6, 3)
    assert result["accuracy"] == 1 and result["ci95"] > 0.15 and result["interval"][0] < 0.65
    evaluate.main(flags)
    assert "3-way 1-shot 100.0% ± 19.5" in capsys.readouterr().out


def test_wilsons_interval_and_the_sign_test_equal_scipys():
    expected = scipy.stats.binomtest(162, 200).proportion_ci(method="wilson")
    assert intervals.wilson(0.81, 200) == pytest.approx(expected, abs=1e-4)
    for wins, losses in ((4, 0), (5, 0), (9, 2), (8, 2), (60, 40), (0, 3)):
        chance = scipy.stats.binomtest(wins, wins + losses, alternative="greater").pvalue
        assert intervals.clearly_more(wins, losses) == (chance < 0.05)


def test_a_gain_on_one_class_alone_is_not_clear():
    def outcomes(*right):
        return [episodic.Outcomes(None, np.full(8, 1000), np.array(right), None)]

    plain = outcomes(*[500] * 8)
    assert episodic.gain_over_classes(outcomes(900, *[490] * 7), plain)[0] < 0
    assert episodic.gain_over_classes(outcomes(490, *[530] * 7), plain)[0] > 0


@pytest.mark.parametrize(
    ("flag", "transductive"),
    [
        ("--baseline=ridge", False),
        ("--method=adaptive", False),
        ("--method=srn_transductive", True),
        ("--query_balance=dirichlet", False),
    ],
)
def test_other_methods_and_protocols(model_dir, records, capsys, flag, transductive):
    evaluate.main([f"--model_dir={model_dir}", f"--records_dir={records.folder}", *SMALL, flag])
    found = json.loads(capsys.readouterr().out)
    assert found["transductive"] == transductive and found["results"][1]["accuracy"] > 0.9


def test_meta_datasets_protocol_states_no_ways_or_shots(model_dir, hard_records, capsys):
    evaluate.main(
        [
            f"--model_dir={model_dir}",
            f"--records_dir={hard_records.folder}",
            "--protocol=meta_dataset",
            "--episodes=5",
        ]
    )
    assert "variable ways and shots" in capsys.readouterr().out


def test_frechet_distance_equals_its_textbook_form():
    random = np.random.default_rng(0)
    left, right = random.normal(size=(25, 6)), random.normal(1, 2, (75, 6))
    a, b = np.cov(left.T), np.cov(right.T)
    expected = np.square(left.mean(0) - right.mean(0)).sum() + np.trace(
        a + b - 2 * scipy.linalg.sqrtm(a @ b).real
    )
    assert shifts.frechet_distance(left, right) == pytest.approx(expected)


def test_shrinking_the_space_does_not_lower_the_relative_meta_shift(records, noisy):
    head = PrototypeHead((1, 1, 64), None)
    large, small = (shifts.meta_shift(head, c, records["test"]) for c in (noisy, noisy / 4))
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
    np.testing.assert_allclose(network(pixels), network(pixels[:, :, ::-1].copy()), atol=1e-5)
    first = Embedder(runtime := keras_runtime(network), str(tmp_path)).embed_split(records["val"])
    one_view = SemanticRegularizationNetwork(NetworkSpec("conv4", 16), network.backbone)
    assert not np.allclose(
        Embedder(keras_runtime(one_view), str(tmp_path)).embed_split(records["val"]), first
    )
    runtime = dataclasses.replace(runtime, embed=None)
    np.testing.assert_array_equal(
        Embedder(runtime, str(tmp_path)).embed_split(records["val"]), first
    )


@pytest.mark.slow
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
    assert page.count("<td>none") >= 4  # A model is exactly as good as itself.


def test_a_lone_image_is_embedded_as_in_a_batch_but_never_alone(model_dir, records, monkeypatch):
    embedder, sizes = Embedder(keras_runtime(Model.load(model_dir).network)), []
    together, split = embedder.embed_split(records["test"]), np.array_split
    monkeypatch.setattr(
        np, "array_split", lambda pixels, n: sizes.append(len(pixels)) or split(pixels, n)
    )
    np.testing.assert_allclose(
        embedder.embed_split(records["test"], np.array([3])), together[3:4], atol=1e-4
    )
    assert sizes == [2]
