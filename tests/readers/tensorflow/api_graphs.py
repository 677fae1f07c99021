"""Small detectors with the steps and names that the Object Detection API's exporters write."""

import numpy as np

from tests.readers.tensorflow.graphs import numbers, tf, v1

SIDE, CLASSES, MOST = 64, 3, 20
MEAN, DEVIATION = [[[0.485, 0.456, 0.406]]], [[[0.229, 0.224, 0.225]]]
SCALES = (10.0, 8.0, 5.0, 4.0)
_HALF = np.array([0.25, 0.15])
_CENTRES = (np.indices((8, 8)).reshape(2, -1).T + 0.5) / 8
ANCHORS = np.hstack([_CENTRES - _HALF, _CENTRES + _HALF]).astype(np.float32)


def resized(pictures, padded):
    """The batch, and the share of it that each picture fills."""

    def one(picture):
        if not padded:
            return v1.image.resize(picture, (SIDE, SIDE)), tf.ones(2)
        small = v1.image.resize(
            (picture / 255.0 - MEAN) / DEVIATION, tf.stack([SIDE, SIDE]), preserve_aspect_ratio=True
        )
        size = tf.shape(small)
        margins = [[0, SIDE - size[0]], [0, SIDE - size[1]]]
        canvas = tf.stack([tf.pad(plane, margins) for plane in tf.unstack(small, 3, axis=2)], axis=2)
        return tf.ensure_shape(canvas, (SIDE, SIDE, 3)), tf.cast(size[:2], tf.float32) / SIDE

    batch, filled = tf.map_fn(one, tf.cast(pictures, tf.float32), fn_output_signature=(tf.float32, tf.float32))
    return batch if padded else (2 / 255) * batch - 1, filled


def network(batch):
    features = tf.nn.tanh(tf.nn.conv2d(batch, numbers(8, 8, 3, 8) / 8, 8, "VALID"))
    encodings, logits = (tf.nn.conv2d(features, numbers(1, 1, 8, count), 1, "SAME") for count in (4, CLASSES + 1))
    rows = batch.shape[0] or tf.shape(batch)[0]
    return features, tf.reshape(encodings, [rows, 64, 4]), tf.reshape(logits - 2, [rows, 64, CLASSES + 1])


def decoded(encodings):
    rows = encodings.shape[0] or tf.shape(encodings)[0]
    top, left, bottom, right = tf.unstack(tf.transpose(tf.reshape(tf.tile(ANCHORS[None], [rows, 1, 1]), [-1, 4])))
    with tf.name_scope("Decode"):
        offsets = tf.unstack(tf.transpose(tf.reshape(encodings, [-1, 4])))
        down, across, taller, wider = (offset / scale for offset, scale in zip(offsets, SCALES, strict=True))
        height, width = tf.exp(taller) * (bottom - top), tf.exp(wider) * (right - left)
        y, x = down * (bottom - top) + (top + bottom) / 2, across * (right - left) + (left + right) / 2
        corners = tf.stack([y - height / 2, x - width / 2, y + height / 2, x + width / 2])
    return tf.reshape(tf.transpose(corners), [rows, 64, 4])


def _clipped(boxes, window):
    return tf.maximum(tf.minimum(boxes, tf.tile(window, [2])), 0.0) / tf.tile(window, [2])


def _suppressed(boxes, scores, window, form):
    boxes, found = boxes[:, 0], []
    if form == "clips first":
        boxes = _clipped(boxes, window)
    for number in range(CLASSES):
        own = scores[:, number]
        sigma = 0.5 * (form == "soft")
        kept, kept_scores = tf.image.non_max_suppression_with_scores(boxes, own, MOST, 0.4, 1e-8, sigma)
        found.append((tf.gather(boxes, kept), kept_scores, tf.zeros_like(kept_scores) + number))
    boxes, scores, classes = (tf.concat(parts, 0) for parts in zip(*found, strict=True))
    if form != "clips first":
        boxes = _clipped(boxes, window)
    scores = tf.where(tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], 1) > 0, scores, 0.0)
    best = tf.math.top_k(scores, tf.minimum(MOST, tf.size(scores))).indices
    spare = [[0, MOST - tf.size(best)]]
    lists = [tf.pad(tf.gather(own, best), spare + [[0, 0]] * (own is boxes)) for own in (boxes, scores, classes)]
    return tf.reshape(lists[0], [MOST, 4]), tf.reshape(lists[1], [MOST]), tf.reshape(lists[2], [MOST])


def _listed(boxes, logits, filled, form):
    boxes, scores = tf.expand_dims(boxes, 2), tf.slice(tf.sigmoid(logits), [0, 0, 1], [-1, -1, -1])
    if form == "combined":
        with tf.name_scope("CombinedNonMaxSuppression"):
            return tf.image.combined_non_max_suppression(boxes, scores, MOST, MOST, 0.4, 0.3)[:3]
    with tf.name_scope("BatchMultiClassNonMaxSuppression"):
        if boxes.shape[0] == 1:
            return [own[None] for own in _suppressed(boxes[0], scores[0], filled[0], form)]
        types = (tf.float32,) * 3
        return tf.map_fn(lambda own: _suppressed(*own, form), (boxes, scores, filled), fn_output_signature=types)


def _named(boxes, scores, classes):
    lists = {"detection_boxes": boxes, "detection_scores": scores, "detection_classes": classes + 1}
    return {name: tf.identity(own, name) for name, own in lists.items()}


def ssd(pictures, form="plain", padded=False):
    batch, filled = resized(pictures, padded)
    if form == "own steps":  # neither the API's scaling nor its box coder
        batch = tf.sqrt(v1.image.resize(tf.cast(pictures, tf.float32), (SIDE, SIDE))) / 8 - 1
    _, encodings, logits = network(batch)
    with tf.name_scope("Boxes" if form == "own steps" else "Postprocessor"):
        lists = _listed(decoded(encodings), logits, filled, form)
    return _named(*lists)


def faster_rcnn(pictures):
    batch, filled = resized(pictures, False)
    features, encodings, logits = network(batch)
    boxes = tf.clip_by_value(decoded(encodings)[0], 0, 1)
    with tf.name_scope("BatchMultiClassNonMaxSuppression"):
        proposals = tf.gather(boxes, tf.image.non_max_suppression(boxes, logits[0, :, 0], MOST, 0.7))
    proposals = tf.reshape(proposals, [MOST, 4])
    crops = tf.image.crop_and_resize(features, proposals, tf.zeros(MOST, tf.int32), (14, 14))
    logits = tf.reduce_mean(tf.nn.conv2d(crops, numbers(1, 1, 8, CLASSES + 1), 1, "SAME"), (1, 2))
    with tf.name_scope("SecondStagePostprocessor"):
        lists = _listed(proposals[None], logits[None], filled, "plain")
    return _named(*lists)
