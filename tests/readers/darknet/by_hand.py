"""Darknet's arithmetic, one number at a time. It shares nothing with the reader."""

import math

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-np.float64(x)))


def convolve(x, kernel, stride=(1, 1), pad=0, dilation=1):
    filters, depth, size, _ = kernel.shape
    per_group = filters // (len(x) // depth)
    out = np.zeros(
        (filters, *((side + 2 * pad - size) // step + 1 for side, step in zip(x.shape[1:], stride, strict=True)))
    )
    for f, row, column, i, j in np.ndindex(*out.shape, size, size):
        top, left = row * stride[0] + (i - pad) * dilation, column * stride[1] + (j - pad) * dilation
        if 0 <= top < x.shape[1] and 0 <= left < x.shape[2]:
            first = f // per_group * depth
            out[f, row, column] += x[first : first + depth, top, left] @ kernel[f, :, i, j]
    return out


def deconvolve(x, kernel, stride, pad=0):
    _, filters, size, _ = kernel.shape
    out = np.zeros((filters, *((side - 1) * stride + size for side in x.shape[1:])))
    for channel, row, column in np.ndindex(*x.shape):
        out[:, row * stride :, column * stride :][:, :size, :size] += x[channel, row, column] * kernel[channel]
    return out[:, pad : out.shape[1] - pad, pad : out.shape[2] - pad]


def convolve_locally(x, kernels, stride, pad):
    """`kernels` is rows x columns x filters x channels x size x size."""
    out = np.zeros((kernels.shape[2], *kernels.shape[:2]))
    for row, column in np.ndindex(*kernels.shape[:2]):
        out[:, row, column] = convolve(x, kernels[row, column], (stride, stride), pad)[:, row, column]
    return out


def per_channel(values):
    return np.reshape(values, (-1, 1, 1))


def normalise(x, biases, scales, means, variances):
    return per_channel(scales) * (x - per_channel(means)) / np.sqrt(per_channel(variances) + 1e-5) + per_channel(biases)


def pool(x, reduce, size, stride, padding):
    out = np.zeros(
        (len(x), *((side + padding - size) // step + 1 for side, step in zip(x.shape[1:], stride, strict=True)))
    )
    for channel, row, column in np.ndindex(out.shape):
        top, left = row * stride[0] - padding // 2, column * stride[1] - padding // 2
        out[channel, row, column] = reduce(x[channel, max(top, 0) : top + size, max(left, 0) : left + size])
    return out


def blur(x, taps, stride):
    kernel = np.outer(taps, taps) / sum(taps) ** 2
    return np.concatenate([convolve(plane[None], kernel[None, None], stride, len(taps) - 2) for plane in x])


def space_to_depth(x, s):
    channels, height, width = x.shape
    out = np.zeros((channels * s * s, height // s, width // s))
    for dy, dx, c, row, column in np.ndindex(s, s, channels, height // s, width // s):
        out[(dy * s + dx) * channels + c, row, column] = x[c, row * s + dy, column * s + dx]
    return out


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def _stair(x):
    whole = math.floor(x)
    return math.floor(x / 2) + (x - whole if whole % 2 else 0)


ELEMENTWISE = {
    "linear": lambda x: x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "leaky": lambda x: x if x > 0 else 0.1 * x,
    "revleaky": lambda x: x if x > 0 else 0.1 * x,
    "relie": lambda x: x if x > 0 else 0.01 * x,
    "ramp": lambda x: max(x, 0) + 0.1 * x,
    "logistic": sigmoid,
    "loggy": lambda x: 2 * sigmoid(x) - 1,
    "tanh": math.tanh,
    "hardtan": lambda x: min(max(x, -1), 1),
    "lhtan": lambda x: 0.001 * x if x < 0 else 1 + 0.001 * (x - 1) if x > 1 else x,
    "elu": lambda x: x if x >= 0 else math.expm1(x),
    "selu": lambda x: 1.0507 * (x if x >= 0 else 1.6732 * math.expm1(x)),
    "gelu": lambda x: 0.5 * x * (1 + math.tanh(0.797885 * x + 0.035677 * x**3)),
    "plse": lambda x: 0.01 * (x + 4) if x < -4 else 1 + 0.01 * (x - 4) if x > 4 else x / 8 + 0.5,
    "stair": _stair,
    "swish": lambda x: x * sigmoid(x),
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "hard_mish": lambda x: x if x > 0 else x * x / 2 + x if x > -2 else 0,
}
ACROSS_CHANNELS = {
    "normalize_channels": lambda x: np.maximum(x, 0),
    "normalize_channels_softmax": np.exp,
    "normalize_channels_softmax_maxval": lambda x: np.exp(x - x.max(0)),
}


def activate(name, x):
    x = np.float64(x)
    if name in ELEMENTWISE:
        return np.vectorize(ELEMENTWISE[name], [float])(x)
    shares = ACROSS_CHANNELS[name](x)
    return shares / (shares.sum(0) + 0.0001)


def resize(image, height, width):
    """Bilinear with aligned corners, across and then down. `picture` is H x W x C."""

    def along(values, count):
        lines = []
        for index in range(count):
            position = index * (len(values) - 1) / (count - 1)
            before = min(int(position), len(values) - 2)
            lines.append((before + 1 - position) * values[before] + (position - before) * values[before + 1])
        return np.array(lines)

    return along(along(image.transpose(1, 0, 2), width).transpose(1, 0, 2), height)


def overlap(one, other, exponent=None):
    """Of two boxes given as centre x, centre y, width and height."""
    ends = [[(box[axis] - box[axis + 2] / 2, box[axis] + box[axis + 2] / 2) for box in (one, other)] for axis in (0, 1)]
    shared = math.prod(max(min(a[1], b[1]) - max(a[0], b[0]), 0) for a, b in ends)
    iou = shared / (one[2] * one[3] + other[2] * other[3] - shared)
    if exponent is None:
        return iou
    diagonal = sum((max(a[1], b[1]) - min(a[0], b[0])) ** 2 for a, b in ends)
    return iou - (((one[0] - other[0]) ** 2 + (one[1] - other[1]) ** 2) / diagonal) ** exponent


def suppress(rows, threshold=0.25, most_overlap=0.45, exponent=None):
    """(class, score, box) of each detection, best first. A row is a box and then a score for each class."""
    kept = []
    passing = [(number, score, row[:4]) for row in rows for number, score in enumerate(row[4:]) if score > threshold]
    for number, score, box in sorted(passing, key=lambda item: -item[1]):
        if not any(other == number and overlap(box, better, exponent) > most_overlap for other, _, better in kept):
            kept.append((number, score, box))
    return kept
