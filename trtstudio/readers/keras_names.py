"""What both the Keras reader and the TensorFlow reader know of Keras's layers."""

# These change images at random in training, and hand them on unchanged at inference.
AUGMENTATIONS = (
    "AugMix CutMix Equalization MixUp Mosaic RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter "
    "RandomContrast RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight "
    "RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness "
    "RandomShear RandomTranslation RandomWidth RandomZoom Solarization"
)

DRAWN_SEED = "trtstudio_seed"  # names the nodes that take the place of Keras 3's seed counters in a frozen graph
