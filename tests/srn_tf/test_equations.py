"""Equations 1 to 9 against a NumPy version that forms every term as the paper writes it."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logsumexp, softmax

from srn_tf import tables
from srn_tf.methods.head import Start
from srn_tf.models.network import NetworkSpec, SemanticRegularizationNetwork
from srn_tf.training.config import TrainConfig
from srn_tf.training.meta_trainer import MetaTrainer

WAYS, SLOTS, WIDTH = 3, 5, 64
SHOTS = np.array([1, 2, 4])
MASK = (np.arange(SLOTS) < SHOTS[:, None]).astype(np.float32)


def network_with(head, size=16):
    return SemanticRegularizationNetwork(
        NetworkSpec("conv4", size, {}, head, 4, True, 0.3 * (head != "relation"))
    )


def embeddings(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def disturb(head):
    """Moves every weight off its start, where many mistakes would cancel."""
    random = np.random.default_rng(1)
    for weight in head.weights:
        weight.assign(
            weight.numpy()
            + random.uniform(0.01, 0.1, weight.shape)
            * np.where(weight.ndim > 1, random.normal(size=weight.shape), 1)
        )
    return head


def encoded(head, e):  # Eq. 3
    r = (e - head.centre.numpy()) @ head.encoder.kernel.numpy()
    return r / np.linalg.norm(r, axis=-1, keepdims=True)


def descriptor(head, e):
    r, b = encoded(head, e), head.basis.vectors.numpy()
    alpha, pull = np.exp(head.basis.log_sharpness.numpy()), 10 * head.decoder.pull.numpy()
    residuals = r[:, None] - b
    v = softmax(-alpha * np.square(residuals).sum(axis=-1), axis=1)  # Eq. 5
    a = (v[..., None] * residuals).mean(axis=0)  # Eq. 4
    return (head.decoder.gates.numpy() * a).sum(axis=0) / (1 + pull / len(e)) + v.mean(axis=0) @ b


def relation(head, q, c):
    module = head.relation
    first = np.vstack([module.of_query.kernel.numpy(), module.of_class.kernel.numpy()])
    hidden = np.concatenate([q, c]) * np.sqrt(WIDTH) @ first + module.of_query.bias.numpy()
    for layer in module.later:
        hidden = np.maximum(hidden, 0) @ layer.kernel.numpy()
        hidden = hidden + (layer.bias.numpy() if layer.use_bias else 0)
    return hidden[0]


def logits(head, e, query):
    """(Euclidean, relation) logits of one query."""
    classes = [descriptor(head, e[m, : SHOTS[m]]) for m in range(WAYS)]
    q = descriptor(head, query[None])
    distances = np.square(q - np.array(classes)).sum(axis=1) - head.shot_variance.numpy() / SHOTS
    related = np.array([relation(head, q, c) for c in classes])
    return -np.exp(head.log_scale.numpy()) * distances, related


def test_eq_1_the_prototype_is_the_mean():
    e = embeddings(WAYS, SLOTS, WIDTH)
    unit = e / np.linalg.norm(e, axis=-1, keepdims=True)
    expected = [[*unit[m, : SHOTS[m]].mean(axis=0), SHOTS[m]] for m in range(WAYS)]
    np.testing.assert_allclose(network_with("proto").head.describe(e, MASK), expected, atol=1e-6)


def test_eq_2_conv4_is_convolution_norm_relu_and_pooling():
    backbone = network_with("proto", 32).backbone
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (2, 32, 32, 3), np.uint8)
    maps = (pixels / 255 - backbone.pixel_mean) / backbone.pixel_deviation
    for block, pool in zip(backbone.blocks, [np.max] * 3 + [np.mean], strict=True):
        scale, offset, mean, variance = random.uniform(0.5, 1.5, (4, 64))
        block.norm.set_weights([scale, offset, mean, variance])
        padded = np.pad(maps, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        maps = np.tensordot(windows, block.kernel.numpy(), [(4, 5, 3), (0, 1, 2)])
        maps = np.maximum((maps - mean) / np.sqrt(variance + 1e-3) * scale + offset, 0)
        half = maps.shape[1] // 2
        maps = pool(maps.reshape(2, half, 2, half, 2, 64), axis=(2, 4))
    np.testing.assert_allclose(backbone(pixels), maps.reshape(2, -1), atol=1e-4)


def test_eq_3_to_6_descriptors_and_scores():
    head, e = disturb(network_with("srn").head), embeddings(WAYS, SLOTS, WIDTH)
    descriptors, queries = head.describe(e, MASK), embeddings(4, WIDTH, seed=2)
    expected = [descriptor(head, e[m, : SHOTS[m]]) for m in range(WAYS)]
    np.testing.assert_allclose(descriptors[:, :-1], expected, atol=1e-5)
    pairs = [logits(head, e, query) for query in queries]
    expected = [euclidean + 0.3 * related for euclidean, related in pairs]
    np.testing.assert_allclose(head.score(queries, descriptors), expected, atol=1e-4)


def test_eq_7_to_9_the_loss():
    config = TrainConfig(fine_tune=False, distance_weight=0.7, relation_weight=0.4, l2_weight=0.01)
    trainer = MetaTrainer(config, network_with("srn"), "float32")
    trainer.prepare(xla=False)
    head, e = disturb(trainer.head), embeddings(WAYS, SLOTS, WIDTH)
    losses = []
    for m, slot in zip(*np.nonzero(1 - MASK), strict=True):
        euclidean, related = logits(head, e, e[m, slot])
        losses.append(
            0.7 * (logsumexp(euclidean) - euclidean[m]) + 0.4 * (logsumexp(related) - related[m])
        )
    offsets = [head.encoder.kernel.numpy() - np.eye(WIDTH), head.decoder.gates.numpy() - 1]
    penalty = sum(np.square(w).sum() for w in offsets + head.relation.get_weights())
    batch = {"images": e[None], "support": MASK[None], "query": 1 - MASK[None], "weights": [1.0]}
    found = trainer.gradients({name: tf.constant(value) for name, value in batch.items()})[0][0]
    assert float(found) == pytest.approx(np.mean(losses) + 0.01 * penalty, rel=1e-5)


def test_the_untrained_decoder_gives_the_prototype():
    e, heads = (
        embeddings(WAYS, SLOTS, WIDTH),
        [network_with(name).head for name in ("srn", "proto")],
    )
    for head in heads:
        head.relation_mix = 0.0  # As it is until validation sets it.
        head.start_from(Start(embeddings(40, WIDTH, seed=3) + 1, np.arange(40) % 4))
    np.testing.assert_allclose(*(head.describe(e, MASK) for head in heads), atol=1e-5)
    np.testing.assert_allclose(*(h.score(e[0], h.describe(e, MASK)) for h in heads), atol=1e-4)


def test_whitening_evens_out_the_variance_within_classes():
    head, labels = network_with("linear").head, np.arange(4000) % 4
    e = embeddings(4000, WIDTH) * np.linspace(1, 9, WIDTH) + 50 * embeddings(4, WIDTH)[labels]
    head.start_from(Start(e.astype(np.float32), labels, shrinkage=1e-4))
    spread = (e[labels == 0] @ head.encoder.kernel.numpy()).std(axis=0)
    assert spread.max() < 1.25 * spread.min()


@pytest.mark.parametrize("name", tables.HEADS)
def test_gradients_reach_every_weight(name):
    network = network_with(name, 32)
    trainer = MetaTrainer(TrainConfig(l2_weight=0), network, "float32")
    trainer.prepare(xla=False)
    disturb(trainer.head)
    pixels = np.random.default_rng(0).uniform(0, 255, (WAYS * SLOTS, 32, 32, 3)).astype(np.float32)
    batch = {
        "images": pixels,
        "support": MASK[None],
        "query": 1 - MASK[None],
        "weights": [1.0],
        "seed": [0, 0],
    }
    gradients = trainer.gradients({key: tf.constant(value) for key, value in batch.items()})[1]
    assert len(gradients) == 12 + len(trainer.head.trainable_weights)
    for weight, gradient in zip(trainer.trainable_weights, gradients, strict=True):
        assert np.abs(gradient).max() > 0, weight.path


@pytest.mark.parametrize("name", tables.HEADS)
def test_a_query_scores_the_same_alone_and_padding_is_ignored(name):
    network = network_with(name, 32)
    head = disturb(network.head)
    pixels = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
    e = embeddings(WAYS, SLOTS, head.width)
    descriptors = head.describe(e, MASK)
    together = head.score(network(pixels), descriptors)
    alone = [head.score(network(image[None]), descriptors)[0] for image in pixels]
    np.testing.assert_allclose(alone, together, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(
        head.describe(e[1:2, :2], MASK[1:2, :2])[0], descriptors[1], atol=1e-4
    )
