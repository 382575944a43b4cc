import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.common.errors import UserError
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.protocols import DirichletSampler, MetaDatasetSampler


def split_of(counts):
    counts = np.array(counts)
    names = [f"c{n}" for n in range(len(counts))]
    starts = np.cumsum(counts) - counts
    return types.SimpleNamespace(name="val", classes=names, counts=counts, starts=starts)


@given(
    st.lists(st.integers(1, 30), max_size=12).map(lambda counts: [2, 7, *counts]),
    st.builds(EpisodeSpec, *[st.integers(2, 8)] * 3, st.booleans(), st.just(True)),
    st.integers(0, 2**30),
)
def test_support_and_query_are_apart_and_of_their_class(counts, spec, seed):
    split = split_of(counts)
    episodes = EpisodeSampler(split, spec, seed).sample(0, 10)
    labels = np.repeat(np.arange(len(counts)), counts)
    assert (labels[episodes.images] == episodes.classes[..., None]).all()
    assert not (episodes.support & episodes.query).any()
    assert episodes.support.any(axis=-1).all() and episodes.query.any(axis=-1).all()
    for classes, images, used in zip(
        episodes.classes, episodes.images, episodes.support | episodes.query, strict=True
    ):
        assert len(set(classes)) == len(classes)
        assert len(set(images[used])) == used.sum()


@given(st.integers(0, 2**30), st.integers(0, 19))
def test_an_episode_depends_on_seed_and_index_alone(seed, index):
    split, spec = split_of([30] * 9), EpisodeSpec(5, 3, 4, mixed_shots=True)
    many = EpisodeSampler(split, spec, seed).sample(0, 20)
    one = EpisodeSampler(split, spec, seed).sample(index)
    np.testing.assert_array_equal(one.images[0], many.images[index])
    np.testing.assert_array_equal(one.support[0], many.support[index])
    assert (EpisodeSampler(split, spec, seed + 1).sample(index).images != one.images).any()


def test_every_image_is_equally_likely_in_every_slot():
    images = EpisodeSampler(split_of([6] * 4), EpisodeSpec(3, 2, 3), 0).sample(0, 24_000).images
    for slot in images.reshape(24_000, -1).T:
        np.testing.assert_allclose(np.bincount(slot), 1000, rtol=0.15)


@pytest.mark.parametrize(
    ("counts", "message"),
    [([20] * 5 + [7], "c5 has 7, and 20 are needed"), ([20] * 3, "it has 3, and 5-way")],
)
def test_a_split_that_is_too_small_is_refused(counts, message):
    with pytest.raises(UserError, match=message):
        EpisodeSampler(split_of(counts), EpisodeSpec(5, 5, 15), 0)


def test_dirichlet_episodes_share_a_fixed_number_of_queries_unequally():
    sampler = DirichletSampler(split_of([100] * 9), EpisodeSpec(5, 1, 15), 0)
    episodes = sampler.sample(0, 2000)
    counts = episodes.query.sum(axis=-1)
    assert (counts.sum(axis=1) == 75).all() and not (episodes.support & episodes.query).any()
    assert (counts / 75).var() == pytest.approx(0.2 * 0.8 / 11, rel=0.1)  # That of Dirichlet(2).
    np.testing.assert_array_equal(sampler.sample(7).query[0], episodes.query[7])


@given(st.lists(st.integers(2, 300), min_size=5, max_size=70), st.integers(0, 99))
def test_meta_dataset_episodes_keep_their_bounds(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    for episode in MetaDatasetSampler(split_of(counts), seed).batches(3):
        used = episode.support | episode.query
        assert 5 <= episode.classes.size <= 50 and episode.support.sum() <= 500
        assert set(episode.query.sum(axis=-1).ravel()) == {
            min(10, min(np.array(counts)[episode.classes[0]]) // 2)
        }
        assert episode.support.any(axis=-1).all() and len(set(episode.images[used])) == used.sum()
        assert (labels[episode.images] == episode.classes[..., None]).all()
