"""Layers that many models share, in files written here, against their formulas in NumPy."""

import numpy as np
import pytest

from tests.readers.keras import kit
from tests.readers.keras.kit import layer, noise

STEPS, PICTURE = noise(2, 5, 4), noise(2, 3, 3, 4)
GAMMA, BETA, KERNEL, BIAS = noise(4), noise(4, seed=1), noise(4, 3) * 3, noise(3)
AFFINE = {"center": True, "scale": True, "gamma_initializer": "ones", "epsilon": 0.1}
DENSE = layer("Dense", "inner", units=3, activation="linear")


def file_of(folder, x, *layers, version="2.4.0"):
    return kit.write(folder / "m.h5", kit.sequential(list(x.shape[1:]), *layers), version)


def check(folder, x, wanted, *layers, version="2.4.0", **values):
    lowered = kit.lower(file_of(folder, x, *layers, version=version), batch=len(x), values=values)
    kit.assert_close(kit.run(lowered, x), wanted)
    assert "author's Python code" in lowered.no_original


def softmax(x, axis=1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardised(x, axes, epsilon=0.1):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def pooled(scores):
    return (STEPS * softmax(scores)[..., None]).sum(1)


def on_levels(x, low, high):
    """For bounds that have zero on a level."""
    step = (high - low) / (254 if np.all(low == -high) else 255)
    return np.round(np.clip(x, low, high) / step) * step


def test_pruning_applies_its_mask(tmp_path):
    arrays = {"kernel": KERNEL, "bias": BIAS, "mask": KERNEL > 0, "threshold": 0.0, "pruning_step": 9}
    pruned = layer("PruneLowMagnitude", "p", arrays, layer=DENSE, pruning_schedule={})
    check(tmp_path, STEPS, STEPS @ np.maximum(KERNEL, 0) + BIAS, pruned)


def test_clustering_takes_the_nearest_centroid(tmp_path):
    arrays = {"bias": BIAS, "kernel": KERNEL, "cluster_centroids_kernel": [1.0, -1.0], "indices": np.zeros((4, 3), int)}
    clustered = layer("ClusterWeights", "c", arrays, layer=DENSE, number_of_clusters=2)
    check(tmp_path, STEPS, STEPS @ np.sign(KERNEL) + BIAS, clustered)


def quantised(scheme):
    bounds = np.float32([1, 2, 3])
    arrays = {
        "bias": BIAS,
        "kernel": KERNEL,
        "optimizer_step": np.int32(0),
        "kernel_min": -bounds,
        "kernel_max": bounds,
    }
    arrays |= {"post_activation_min": 0.0, "post_activation_max": 2.0}
    inner = layer(
        "Dense", "inner", activation={"class_name": "QuantizeAwareActivation", "config": {"activation": "relu"}}
    )
    config = {"class_name": scheme, "config": {"weight_attrs": ["kernel"]}}
    return layer("QuantizeWrapper", "q", arrays, layer=inner, quantize_config=config), bounds


def test_quantisation_rounds_the_kernel_by_channel_and_then_the_activation(tmp_path):
    wrapper, bounds = quantised("Default8BitConvQuantizeConfig")
    check(tmp_path, STEPS, on_levels(STEPS @ on_levels(KERNEL, -bounds, bounds) + BIAS, 0, 2), wrapper)


def test_an_authors_own_quantisation_is_asked_about(tmp_path):
    wrapper, bounds = quantised("FourBits")
    assert [it.subject for it in kit.scan(file_of(tmp_path, STEPS, wrapper)).questions] == ["quantisation"]
    check(tmp_path, STEPS, np.maximum(STEPS @ KERNEL + BIAS, 0), wrapper, quantisation="off")
    step = 2 * bounds / 15  # of 16 levels, the ninth is zero
    wrapper["weights"][0]["kernel_min"], wrapper["weights"][0]["kernel_max"] = -8 * step, 7 * step
    y = STEPS @ (np.clip(np.round(KERNEL / step), -8, 7) * step) + BIAS
    check(tmp_path, STEPS, np.round(np.clip(y, 0, 2) * 7.5) / 7.5, wrapper, quantisation="4")


@pytest.mark.parametrize("since_3_2", [False, True])
def test_tcn_by_its_release(since_3_2, tmp_path):
    first, second, shortcut = noise(2, 4, 3), noise(2, 3, 3), noise(1, 4, 3)
    kernels = {"conv1D_0": first, "conv1D_1": second, "matching_conv1D": shortcut}
    arrays = {
        f"residual_block_0/{name}/{role}": it
        for name in kernels
        for role, it in (("kernel", kernels[name]), ("bias", BIAS))
    }
    settings = {"nb_filters": 3, "kernel_size": 2, "nb_stacks": 1, "dilations": [2], "padding": "causal"}
    settings |= {"use_skip_connections": False, "return_sequences": False, "activation": "tanh"}
    inner = np.tanh if since_3_2 else lambda x: np.maximum(x, 0)

    def causal(x, kernel):
        return inner(np.pad(x, [(0, 0), (2, 0), (0, 0)])[:, :-2] @ kernel[0] + x @ kernel[1] + BIAS)

    y = causal(causal(STEPS, first), second)
    wanted = np.tanh((np.tanh(y) if since_3_2 else y) + STEPS @ shortcut[0] + BIAS)[:, -1]
    check(
        tmp_path,
        STEPS,
        wanted,
        layer("TCN", "tcn", arrays, **settings, **{"use_weight_norm": False} if since_3_2 else {}),
    )


def test_a_tcn_both_ways(tmp_path):
    kernels = {
        way: [noise(2, 4, 4, seed=seed), noise(2, 4, 4, seed=seed + 1)] for way, seed in (("for", 0), ("back", 2))
    }
    arrays = {
        f"{way}ward_tcn/residual_block_0/conv1D_{place}/{role}": it
        for way in kernels
        for place, kernel in enumerate(kernels[way])
        for role, it in (("kernel", kernel), ("bias", BETA))
    }
    settings = {"nb_filters": 4, "kernel_size": 2, "nb_stacks": 1, "dilations": [1], "padding": "causal"}
    settings |= {"use_skip_connections": True, "return_sequences": True, "activation": "linear", "go_backwards": False}

    def network(x, way):
        for kernel in kernels[way]:
            x = np.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1] @ kernel[0] + x @ kernel[1] + BETA
        return x

    wanted = np.concatenate([network(STEPS, "for"), network(STEPS[:, ::-1], "back")[:, ::-1]], -1)
    check(tmp_path, STEPS, wanted, layer("Bidirectional", "both", arrays, layer=layer("TCN", "tcn", **settings)))


def test_an_lstm_cell_that_normalises(tmp_path):
    kernel, recurrent, bias, norms = noise(4, 12), noise(3, 12), noise(12), [*noise(4, 12), *noise(2, 3)]
    output = memory = np.zeros((2, 3))
    for x in STEPS.swapaxes(0, 1):
        total = standardised(x @ kernel, 1) * norms[0] + norms[1] + bias
        write, keep, candidate, show = np.hsplit(total + standardised(output @ recurrent, 1) * norms[2] + norms[3], 4)
        memory = memory / (1 + np.exp(-keep)) + np.tanh(candidate) / (1 + np.exp(-write))
        memory = standardised(memory, 1) * norms[4] + norms[5]
        output = np.tanh(memory) / (1 + np.exp(-show))
    cell = layer("Addons>LayerNormLSTMCell", "cell", units=3, norm_epsilon=0.1)
    check(tmp_path, STEPS, output, layer("RNN", "rnn", kernel, recurrent, bias, *norms, cell=cell))


def of_two_inputs(folder, own, *arrays):
    model = kit.functional({"a": arrays[0].shape[1:], "b": arrays[1].shape[1:]}, [(own, "a b")], "n")
    return kit.answers(kit.write(folder / "m.h5", model, "2.4.0"), *arrays)


def test_attention_of_one_sequence_to_another(tmp_path):
    other, kernels = noise(2, 6, 3), (noise(2, 4, 3), noise(2, 3, 3), noise(2, 3, 3, seed=1), noise(2, 3, 4))
    query, key, value = (x[:, None] @ kernel for x, kernel in zip((STEPS, other, other), kernels, strict=False))
    wanted = (softmax(query @ key.swapaxes(2, 3) / np.sqrt(3), 3) @ value @ kernels[3]).sum(1) + BETA
    settings = {"head_size": 3, "num_heads": 2, "dropout": 0.1, "use_projection_bias": True, "return_attn_coef": False}
    own = layer("Addons>MultiHeadAttention", "n", *kernels, BETA, **settings)
    kit.assert_close(of_two_inputs(tmp_path, own, STEPS, other), wanted)

    arrays = {"W_a": noise(4, 4), "U_a": noise(3, 4), "V_a": noise(4, 1)}
    scores = np.tanh((STEPS @ arrays["W_a"])[:, None] + (other @ arrays["U_a"])[:, :, None]) @ arrays["V_a"][:, 0]
    kit.assert_close(
        of_two_inputs(tmp_path, layer("AttentionLayer", "n", arrays), STEPS, other), softmax(scores, 2) @ STEPS
    )


SQUARES = noise(4, 4, 4)
HEADS = [(STEPS @ kernel + BETA).reshape(2, 5, 2, 2).swapaxes(1, 2) for kernel in SQUARES[:3]]
ATTENDED = (softmax(HEADS[0] @ HEADS[1].swapaxes(2, 3) / np.sqrt(2), 3) @ HEADS[2]).swapaxes(1, 2).reshape(2, 5, 4)
BY_CHANNELS = standardised(PICTURE.reshape(2, 9, 2, 2), (1, 3)).reshape(PICTURE.shape) * GAMMA + BETA
AS_THEY_LIE = standardised(PICTURE.reshape(2, 2, 9, 2), (2, 3)) * GAMMA.reshape(2, 1, 2) + BETA.reshape(2, 1, 2)
CENTRED = PICTURE - PICTURE.mean((1, 2), keepdims=True)
NORMALISED = KERNEL / np.linalg.norm(KERNEL, axis=0) * BIAS
W, B, U = noise(4, 1), noise(5, 1), noise(3, seed=2)


@pytest.mark.parametrize(
    ("x", "own", "wanted"),
    [
        (
            PICTURE,
            layer("InstanceNormalization", "n", GAMMA, BETA, axis=-1, **AFFINE),
            CENTRED / (PICTURE.std((1, 2), keepdims=True) + 0.1) * GAMMA + BETA,
        ),
        (
            PICTURE,
            layer("Addons>InstanceNormalization", "n", GAMMA, BETA, axis=-1, groups=4, **AFFINE),
            standardised(PICTURE, (1, 2)) * GAMMA + BETA,
        ),
        (PICTURE, layer("Addons>GroupNormalization", "n", GAMMA, BETA, axis=-1, groups=2, **AFFINE), BY_CHANNELS),
        (
            PICTURE,
            layer("InstanceNormalization", "n", {"scale": GAMMA, "offset": BETA}),
            standardised(PICTURE, (1, 2), 1e-5) * GAMMA + BETA,
        ),
        (
            PICTURE,
            layer("Scale", "n", {"n_gamma": GAMMA, "n_beta": BETA}, axis=3, momentum=0.9),
            PICTURE * GAMMA + BETA,
        ),
        (
            STEPS,
            layer("WeightNormalization", "n", {"g": BIAS, "kernel": KERNEL, "bias": U}, layer=DENSE, data_init=False),
            STEPS @ NORMALISED + U,
        ),
        (
            PICTURE,
            layer(
                "BatchRenormalization",
                "n",
                {"n_gamma": GAMMA, "n_beta": BETA, "n_running_mean": -BETA, "n_running_std": GAMMA**2, "n_r_max": 3.0},
                axis=-1,
                epsilon=0.1,
                r_max_value=3,
            ),
            (PICTURE + BETA) / np.sqrt(GAMMA**2 + 0.1) * GAMMA + BETA,
        ),
        (
            STEPS,
            layer("MultiHeadSelfAttention", "n", *(it for kernel in SQUARES for it in (kernel, BETA)), num_heads=2),
            ATTENDED @ SQUARES[3] + BETA,
        ),
        (STEPS, layer("Activation", "n", activation="Addons>lisht"), STEPS * np.tanh(STEPS)),
        (STEPS, layer("Swish", "n", beta=2.0), STEPS / (1 + np.exp(-2 * STEPS))),
        (STEPS, layer("LayerScale", "n", GAMMA, init_values=1e-6, projection_dim=4), STEPS * GAMMA),
        (STEPS, layer("DropPath", "n", drop_prob=0.5), STEPS),
        (
            PICTURE,
            layer("ReflectionPadding2D", "n", padding=[1, 1]),
            np.pad(PICTURE, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"),
        ),
        (PICTURE, layer("Patches", "n", patch_size=2), PICTURE[:, :2, :2].reshape(2, 1, 16)),
        (
            STEPS,
            layer("Attention", "n", {"n_W": GAMMA, "n_b": B[:, 0]}, step_dim=5),
            pooled(np.tanh(STEPS @ GAMMA + B[:, 0])),
        ),
        (
            STEPS,
            layer("AttentionWithContext", "n", {"n_W": KERNEL, "n_b": BIAS, "n_u": U}),
            pooled(np.tanh(STEPS @ KERNEL + BIAS) @ U),
        ),
        (STEPS, layer("AttentionWeightedAverage", "n", W), pooled(STEPS @ W[:, 0])),
        (STEPS, layer("SeqWeightedAttention", "n", W, return_attention=False), pooled(STEPS @ W[:, 0])),
    ],
    ids=lambda value: value["class_name"] if isinstance(value, dict) else "",
)
def test_a_layer_computes_its_formula(x, own, wanted, tmp_path):
    check(tmp_path, x, wanted, own)


def test_the_two_group_normalisations_are_told_apart_or_asked_about(tmp_path):
    own, contrib = (
        layer("GroupNormalization", "n", GAMMA, BETA, axis=-1, groups=2, **AFFINE),
        AS_THEY_LIE.reshape(PICTURE.shape),
    )
    check(tmp_path, PICTURE, contrib, own, version="2.2.4")
    assert [it.subject for it in kit.scan(file_of(tmp_path, PICTURE, own)).questions] == ["groups"]
    check(tmp_path, PICTURE, contrib, own, groups="contrib")
    check(tmp_path, PICTURE, BY_CHANNELS, own, groups="channels")


def test_the_next_layers_tell_whether_attention_is_summed(tmp_path):
    own, weighted = layer("attention", "n", {"att_weight": W, "att_bias": B}), STEPS * softmax(np.tanh(STEPS @ W + B))
    check(tmp_path, STEPS, weighted.sum(1) @ KERNEL, own, layer("Dense", "d", KERNEL, use_bias=False))
    check(tmp_path, STEPS, weighted.max(1), own, layer("GlobalMaxPooling1D", "p"))
    found = kit.scan(file_of(tmp_path, STEPS, own))
    assert [it.subject for it in found.questions] == ["attention_result"]
    assert any(change.warning and "--custom-code" in change.text for change in found.changes)


def test_attention_with_a_common_name_and_unnamed_weights_is_asked_about(tmp_path):
    own = layer("Attention", "n", {"variable": W, "variable_1": B}, return_sequences=False)
    file = file_of(tmp_path, STEPS, own)
    assert [it.subject for it in kit.scan(file).questions] == ["attention"]
    assert "--custom-code" in kit.scan(file, values={"attention": "own"}).problems[0].advice
    check(tmp_path, STEPS, pooled(np.tanh(STEPS @ W + B)[..., 0]), own, attention="copied")


def test_copied_attention_leaves_out_padding(tmp_path):
    x = STEPS * (np.arange(5) < 3)[:, None]
    wanted = (x[:, :3] * softmax(np.tanh(x[:, :3] @ GAMMA))[..., None]).sum(1)
    check(tmp_path, x, wanted, layer("Masking", "m"), layer("Attention", "n", {"n_W": GAMMA}))


def test_swish_is_efficientnets_beside_its_dropout(tmp_path):
    layers = layer("Activation", "a", activation="swish"), layer("FixedDropout", "d", rate=0.2, noise_shape=None)
    check(tmp_path, STEPS, STEPS / (1 + np.exp(-STEPS)), *layers, version="2.2.4")


@pytest.mark.parametrize(
    "own",
    [
        layer("InstanceNormalization", "n", GAMMA, BETA, axis=-1, momentum=0.9, **AFFINE),
        layer("InstanceNormalization", "n", GAMMA, axis=-1, **AFFINE),
        layer("Attention", "n", {"n_W": GAMMA, "temperature": B[:, 0]}),
        layer("AttentionWithContext", "n", {"n_W": noise(4, 4), "n_b": GAMMA}),
        layer("ReflectionPadding2D", "n", padding=[1, 2]),
        layer("TCN", "n", KERNEL, nb_filters=3, kernel_size=2, nb_stacks=10**9, dilations=[1]),
    ],
)
def test_a_name_alone_proves_nothing(own, tmp_path):
    (problem,) = kit.scan(file_of(tmp_path, STEPS, own)).problems
    assert "--custom-code" in problem.advice
