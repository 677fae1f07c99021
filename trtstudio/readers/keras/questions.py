"""What a Keras file can leave open, and the answers to each."""

from __future__ import annotations

from trtstudio.core.findings import Question, choice_question

DROPOUT, TENSORFLOW, UPSAMPLING, BILINEAR = "dropout", "tensorflow", "upsampling", "bilinear"
SAMPLING, GROUPS, TRANSFORMER_BLOCK, SELF_ATTENTION = "sampling", "groups", "transformer_block", "self_attention"
ATTENTION_RESULT, ATTENTION_PADDING, QUANTISATION = "attention_result", "attention_padding", "quantisation"
ATTENTION, OWN = "attention", "own"
QUESTIONS = {
    question.subject: question
    for question in (
        choice_question(
            DROPOUT,
            "The model keeps dropout or noise on after training, as for estimating uncertainty. Should it stay on?",
            {"off": "the same answer on every run", "random": "a new random answer on every run"},
        ),
        choice_question(
            TENSORFLOW,
            "Part of the model computes differently in TensorFlow 1 and 2, and the file fits either. Which trained it?",
            {"1": "TensorFlow 1", "2": "TensorFlow 2"},
        ),
        choice_question(
            UPSAMPLING,
            "TensorFlow 1.13 and 1.14 did not save the interpolation of UpSampling2D. Which did the author give?",
            {"nearest": "nearest, or none", "bilinear": "bilinear"},
        ),
        choice_question(
            BILINEAR,
            "K.resize_images changed in TensorFlow 1.15, and the file fits either side. Which trained the model?",
            {"corners": "TensorFlow 1.14 or earlier", "centres": "TensorFlow 1.15 or later"},
        ),
        choice_question(
            SAMPLING,
            "The model draws a random code, as a variational autoencoder does, from a mean and the logarithm of a "
            "variance. Which code should it use?",
            {"mean": "the mean, for the same answer on every run", "random": "a new random one on every run"},
        ),
        choice_question(
            GROUPS,
            "The model's group normalisation has two common forms, and the file fits either. Which trained it?",
            {
                "channels": "groups of channels, as in TensorFlow Addons from 0.7",
                "contrib": "that of keras-contrib, of Keras-Group-Normalization and of earlier Addons",
            },
        ),
        choice_question(
            TRANSFORMER_BLOCK,
            "The file does not hold the activation of its TransformerBlock, nor where that normalises. Which is it?",
            {
                "relu-after": "ReLU, normalising after each sum, as in keras.io's example",
                "gelu-after": "GELU, normalising after each sum",
                "relu-before": "ReLU, normalising before each branch",
                "gelu-before": "GELU, normalising before each branch",
            },
        ),
        choice_question(
            SELF_ATTENTION,
            "The releases of keras-self-attention differ on padding and on attention_width. Which trained the model?",
            {"0.47": "0.47 or later", "0.46": "0.46", "0.44": "0.44 or earlier"},
        ),
        choice_question(
            ATTENTION,
            "The file holds only the name and the sizes of the model's attention layer. They fit one that many authors "
            "copy, which weighs the steps by a softmax of scores that are made with tanh. Is it that one?",
            {"copied": "yes", OWN: "no: it computes something else"},
        ),
        choice_question(
            ATTENTION_RESULT,
            "Copies of the model's attention layer differ in what they give, and the file does not say. Which is it?",
            {"sum": "one vector for each sequence", "sequence": "every step, weighted"},
        ),
        choice_question(
            ATTENTION_PADDING,
            "Copies of the model's attention layer differ on padding. Does its author's call() use the mask?",
            {"skipped": "yes: padding gets no attention", "included": "no"},
        ),
        choice_question(
            QUANTISATION,
            "The model was trained to be quantised under its author's own QuantizeConfig, which does not save its "
            "number of bits. How should its weights and activations be rounded?",
            {"8": "to 8 bits", "4": "to 4 bits", "16": "to 16 bits", "off": "not at all: use the weights as trained"},
        ),
    )
}
_HARD_SWISH = {"hard_swish": "x * relu6(x + 3) / 6", "hard_swish_keras2": "x * K.hard_sigmoid(x)"}
_FORMULAS = {
    "swish": {"swish": "x * sigmoid(x)"},
    "gelu": {"gelu": "the exact form, with erf", "gelu_tanh": "the approximation with tanh"},
    "leaky_relu": {"leaky_relu": "a slope of 0.2, as tf.nn.leaky_relu has"},
    "mish": {"mish": "x * tanh(softplus(x))"},
    "hard_swish": _HARD_SWISH,
    "hard_silu": _HARD_SWISH,
}


def own_name_question(name: str) -> Question:
    """Each answer but OWN is the standard layer or activation to read in its place."""
    text = (
        f"'{name}' has the name of a standard part of Keras, but here it seems to be the author's own code, which the "
        "file does not hold. What does it compute?"
    )
    readings = _FORMULAS.get(name, {name: f"the same as today's {name}"})
    return choice_question(name, text, {**readings, OWN: "something else"})
