"""Every section and key of a cfg, with its answer worked out in NumPy."""

import numpy as np

from tests.readers.darknet import by_hand as hand
from tests.readers.darknet.by_hand import activate, convolve, normalise, per_channel, pool, sigmoid
from tests.readers.darknet.kit import noise

X = noise(4, 6, 8)
B, K1, K2, K3 = noise(4), noise(4, 4, 1, 1), noise(4, 4, 2, 2), noise(4, 4, 3, 3)
STATISTICS = noise(4, seed=1), noise(4, seed=2), np.array([1e-5, 0.01, 0.5, 2])  # the epsilon shows in the first
MATRIX, GROUPED, SHORTCUT = noise(4, X.size), noise(4, 2, 3, 3), noise(2, 4)
SPREAD, LOCAL, UNPADDED = noise(4, 2, 3, 3, seed=1), noise(3, 4, 2, 4, 3, 3), noise(5, 7, 1, 4, 2, 2)
CONV = "[convolutional] filters=4 activation=linear"
# Layer 0 is X, and layer 1 is Y.
BOTH, Y = "[empty] [activation] activation=tanh", np.tanh(X)


def conv(kernel, x=X, **options):
    return convolve(x, kernel, **options) + per_channel(B)


def signs(values):
    return np.where(values > 0, 1, -1)


def binary(kernel):
    return np.array([signs(one) * np.abs(one).mean() for one in kernel])


def weighted(values):
    first, second = values / (values.sum(0) + 0.0001)
    return per_channel(first) * Y + per_channel(second) * X


def added_at(wide, narrow, *where):
    total = wide.copy()
    total[where] += narrow
    return total


def squashed_head(x, centre, raw, scale):
    out = np.array([channel if index in raw else sigmoid(channel) for index, channel in enumerate(x)])
    out[centre] = out[centre] * scale - (scale - 1) / 2
    return out


DENSE = per_channel(MATRIX @ X.ravel())
POOLED = pool(X, np.max, 2, (2, 2), 1)
CASES = {
    "[convolutional]": (sigmoid(convolve(X, K1[:1]) + B[0]), B[:1], K1[:1]),
    "[conv] filters=4 activation=linear size=3": (conv(K3), B, K3),
    f"{CONV} size=3 pad=1 stride=2": (conv(K3, stride=(2, 2), pad=1), B, K3),
    f"{CONV} size=2 pad=1": (conv(K2, pad=1), B, K2),
    f"{CONV} size=1 pad=1 dilation=3": (conv(K1), B, K1),
    f"{CONV} size=3 padding=2": (conv(K3, pad=2), B, K3),
    f"{CONV} size=3 pad=3 padding=2": (conv(K3, pad=1), B, K3),
    f"{CONV} size=3 pad=1 stride=3 stride_x=2": (conv(K3, stride=(3, 2), pad=1), B, K3),
    f"{CONV} size=3 pad=1 stride_y=2": (conv(K3, stride=(2, 1), pad=1), B, K3),
    f"{CONV} size=3 pad=1 dilation=2": (conv(K3, pad=1, dilation=2), B, K3),
    f"{CONV} size=3 pad=1 dilation=2 stride=2": (conv(K3, stride=(2, 2), pad=1, dilation=2), B, K3),
    f"{CONV} size=3 groups=2": (conv(GROUPED), B, GROUPED),
    f"{CONV} size=3 batch_normalize=1": (normalise(convolve(X, K3), B, *STATISTICS), B, *STATISTICS, K3),
    f"{CONV} cbn=1": (normalise(convolve(X, K1), B, *STATISTICS), B, *STATISTICS, K1),
    f"{CONV} batch_normalize=1 dontloadscales=1": (normalise(convolve(X, K1), B, 1, 0, 0), B, K1),
    f"{CONV} size=3 flipped=1": (conv(K3), B, K3.reshape(4, -1).T),
    f"{CONV} size=3 binary=1": (conv(binary(K3)), B, K3),
    f"{CONV} size=3 pad=1 xnor=1": (conv(binary(K3), signs(X), pad=1), B, K3),
    "[conv] filters=4 activation=relu stride=2 antialiasing=1": (hand.blur(conv(K1).clip(0), [1, 2, 1], (2, 2)), B, K1),
    f"{CONV} stride_x=2 antialiasing=2": (hand.blur(conv(K1), [1, 1], (1, 2)), B, K1),
    f"{CONV} size=3 pad=1 [conv] filters=4 size=3 pad=1 dilation=2 share_index=-1 activation=relu": (
        conv(K3, conv(K3, pad=1), pad=1, dilation=2).clip(0),
        B,
        K3,
    ),
    "[connected] output=4": (sigmoid(DENSE + per_channel(B)), B, MATRIX),
    "[conn] output=4 batch_normalize=1 activation=linear": (normalise(DENSE, B, *STATISTICS), B, MATRIX, *STATISTICS),
    "[conn] output=4 batch_normalize=1 dontloadscales=1 activation=linear": (normalise(DENSE, B, 1, 0, 0), B, MATRIX),
    "[batchnorm]": (normalise(X, B, *STATISTICS), B, *STATISTICS),
    "[activation] [activation] activation=elu": (activate("elu", X),),
    "[maxpool] stride=2": (POOLED,),
    "[max] size=2 stride=1": (pool(X, np.max, 2, (1, 1), 1),),
    "[maxpool] size=5": (pool(X, np.max, 5, (1, 1), 4),),
    "[maxpool] size=13": (pool(X, np.max, 13, (1, 1), 12),),
    "[maxpool] size=3 stride=2 padding=0": (pool(X, np.max, 3, (2, 2), 0),),
    "[maxpool] size=4 stride=3 padding=1": (pool(X, np.max, 4, (3, 3), 1),),
    "[maxpool] size=3 stride_x=3 stride_y=2": (pool(X, np.max, 3, (2, 3), 2),),
    "[maxpool] size=2 stride=2 antialiasing=1": (hand.blur(pool(X, np.max, 2, (1, 1), 1), [1, 2, 1], (2, 2)),),
    "[maxpool] maxpool_depth=1": (X.max(0)[None],),
    "[maxpool] maxpool_depth=1 out_channels=3": (np.array([X[group::3].max(0) for group in range(3)]),),
    "[local_avgpool] size=3 stride=2": (pool(X, np.mean, 3, (2, 2), 2),),
    "[local_avg] size=2 stride_x=3 stride_y=1 padding=1": (pool(X, np.mean, 2, (1, 3), 1),),
    "[avgpool] [avg]": (per_channel(X.mean((1, 2))),),
    f"{BOTH} [route] layers=0,-1,0": (np.concatenate([X, Y, X]),),
    f"{BOTH} [route] layers=-1,-2 groups=2 group_id=1": (np.concatenate([Y[2:], X[2:]]),),
    f"{BOTH} [shortcut] from=-2 alpha=1 beta=1": (X + Y,),
    f"{BOTH} [shortcut] from=0,1 activation=mish": (activate("mish", X + 2 * Y),),
    f"{BOTH} [route] layers=1 groups=2 [shortcut] from=0": (Y[:2] + X[:2],),
    f"{BOTH} [route] layers=1,1 [shortcut] from=0": (np.concatenate([Y + X, Y]),),
    "[empty] [maxpool] stride=2 [shortcut] from=0": (POOLED + X[:, ::2, ::2],),
    "[maxpool] stride=2 [upsample] [shortcut] from=0": (
        added_at(POOLED.repeat(2, 1).repeat(2, 2), POOLED, slice(None), slice(None, None, 2), slice(None, None, 2)),
    ),
    f"{BOTH} [shortcut] from=0 weights_type=per_feature weights_normalization=relu": (
        weighted(np.array([0.001, 0.7])),
        [-0.3, 0.7],
    ),
    f"{BOTH} [shortcut] from=0 weights_type=per_layer weights_normalization=avg_relu": (
        weighted(np.array([2, 1])),
        [2, 1],
    ),
    f"{BOTH} [shortcut] from=0 weights_type=per_channel weights_normalization=softmax": (
        weighted(np.exp(SHORTCUT - SHORTCUT.max(0))),
        SHORTCUT,
    ),
    "[empty] [avgpool] [scale_channels] from=0 activation=relu": ((X * per_channel(X.mean((1, 2)))).clip(0),),
    "[empty] [maxpool] maxpool_depth=1 [scale_channels] from=-2 scale_wh=1": (X * X.max(0),),
    f"{BOTH} [sam] from=0 activation=logistic": (sigmoid(X * Y),),
    "[upsample] stride=3 scale=.5": (X.repeat(3, 1).repeat(3, 2) / 2,),
    "[upsample] stride=-2 scale=3": (3 * pool(X, np.sum, 2, (2, 2), 0),),
    "[reorg3d] stride=2": (hand.space_to_depth(X, 2),),
    "[reorg] stride=2": (hand.space_to_depth(X.reshape(1, 12, 16), 2).reshape(16, 3, 4),),
    "[reorg3d] stride=2 [reorg] stride=2 reverse=1": (X,),
    "[crop] crop_height=3 crop_width=4": (2 * X[:, 1:4, 2:6] - 1,),
    "[crop] crop_height=6 crop_width=7 noadjust=1": (X[:, :, :7],),
    "[softmax]": (hand.softmax(X.ravel()),),
    "[soft] groups=3 temperature=2.5 [cost] type=sse": (
        np.concatenate([hand.softmax(part / 2.5) for part in X.reshape(3, -1)]),
    ),
    "[dropout] probability=.5 [silence] [upsample] stride=1 scale=2 [contrastive]": (2 * X,),
    "[logistic]": (sigmoid(X),),
    "[deconvolutional] filters=2 size=3 stride=2 pad=1 activation=linear": (
        hand.deconvolve(X, SPREAD, 2, 1) + per_channel(B[:2]),
        B[:2],
        SPREAD,
    ),
    "[deconv] filters=4 size=2 stride=3 padding=0 batch_normalize=1 dontloadscales=0 activation=relu": (
        normalise(hand.deconvolve(X, K2, 3), B, *STATISTICS).clip(0),
        B,
        *STATISTICS,
        K2,
    ),
    "[local] filters=2 size=3 stride=2 pad=1 activation=relu": (
        (hand.convolve_locally(X, LOCAL, 2, 1) + noise(2, 3, 4)).clip(0),
        noise(2, 3, 4),
        LOCAL,
    ),
    "[local] size=2": (sigmoid(hand.convolve_locally(X, UNPADDED, 1, 0) + noise(1, 5, 7)), noise(1, 5, 7), UNPADDED),
    "[empty] [implicit] filters=4 mean=1 std=.02 [scale_channels] from=-2": (X * per_channel(B), B),
    "[local_avgpool] size=8 stride_x=8 stride_y=1 padding=7 [implicit] filters=2 atoms=6 [route] layers=1,0": (
        np.concatenate([noise(2, 6, 1), pool(X, np.mean, 8, (1, 8), 7)]),
        noise(2, 6, 1),
    ),
    # In a cfg for YOLOR, these have its own meanings.
    "[reorg] [implicit_add] filters=16 [route] layers=0 [shift_channels] from=1": (
        np.concatenate([X[:, ::2, ::2], X[:, 1::2, ::2], X[:, ::2, 1::2], X[:, 1::2, 1::2]]) + noise(16, 1, 1),
        noise(16, 1, 1),
    ),
    "[conv] filters=4 batch_normalize=1 activation=silu [implicit_add] filters=4 [route] layers=0": (
        activate("swish", normalise(convolve(X, K1), B, *STATISTICS[:2], STATISTICS[2] + 9e-5)),
        B,
        *STATISTICS,
        K1,
        B,
    ),
    **{
        f"[empty] [implicit_{kind}{form}] {sizes} [route] layers=0 [{use}_channels{form}] from=-2": (expected, B)
        for form, sizes in (("", "filters=4"), ("_2d", "filters=2 atoms=2"))
        for kind, use, expected in (
            ("add", "shift", X + per_channel(B)),
            ("mul", "control", X * per_channel(B)),
            ("add", "select", X * sigmoid(per_channel(B))),
            ("cat", "alternate", np.concatenate([0 * X + per_channel(B), X])),
        )
    },
}
