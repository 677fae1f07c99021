"""Every kind of section, with the keys that it reads. docs/darknet.md is generated from these tables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from trtstudio.core.graph import Role
from trtstudio.readers.darknet import conv_dense, heads, implicit, merge_ops, pooling, shape_ops
from trtstudio.readers.darknet.plan import LayerContext, LayerPlan


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


NET_KEYS = _words("width height channels inputs letter_box")
NET_TRAINING_KEYS = _words("""
    batch subdivisions max_batches max_epochs learning_rate learning_rate_min momentum decay policy burn_in power step
    steps scale scales seq_scales gamma sgdr_cycle sgdr_mult adam B1 B2 eps time_steps track augment_speed
    sequential_subdivisions try_fix_nan weights_reject_freq equidistant_point badlabels_rejection_percentage
    num_sigmas_reject_badlabels ema_alpha use_cuda_graph loss_scale dynamic_minibatch optimized_memory
    workspace_size_limit_MB max_crop min_crop max_ratio min_ratio center clip random notruth flip blur gaussian_noise
    mixup cutmix mosaic mosaic_bound contrastive contrastive_jit_flip contrastive_color unsupervised label_smooth_eps
    resize_step attention adversarial_lr max_chart_loss angle aspect saturation exposure hue
""")
LAYER_TRAINING_KEYS = _words("""
    clip dynamic_minibatch onlyforward dont_update burnin_update stopbackward train_only_bn dontsave learning_rate
    smooth truth stream wait_stream
""")
_CONVOLUTION_TRAINING = "assisted_excitation bin_output sway rotate stretch stretch_sway angle dot grad_centr reverse"
_HEAD_TRAINING = """
    max max_delta jitter resize random focal_loss ignore_thresh truth_thresh iou_thresh iou_thresh_kind iou_loss
    iou_normalizer obj_normalizer cls_normalizer uc_normalizer delta_normalizer counters_per_class label_smooth_eps
    objectness_smooth show_details map beta1 track_history_size sim_thresh dets_for_track dets_for_show track_ciou_norm
    embedding_layer log sqrt rescore thresh classfix absolute bias_match coord_scale object_scale noobject_scale
    mask_scale class_scale
"""
_WINDOW = "size stride stride_x stride_y padding"
_YOLO = "classes num mask anchors scale_x_y nms_kind beta_nms"


@dataclass(frozen=True)
class SectionKind:
    names: str  # the usual one, then its aliases
    plan: Callable[[LayerContext], LayerPlan]
    keys: str = ""
    training_keys: str = ""
    refused_keys: str = ""  # Darknet's CPU and GPU code disagree on these
    role: Role = "layer"

    @property
    def name(self) -> str:
        return self.names.split()[0]

    @property
    def passes_on(self) -> bool:
        return self.plan is shape_ops.passing

    @property
    def is_head(self) -> bool:
        return self.plan in (heads.yolo, heads.gaussian_yolo, heads.region, heads.detection)


SECTIONS = (
    SectionKind(
        "convolutional conv",
        conv_dense.convolutional,
        f"filters {_WINDOW} pad groups dilation batch_normalize cbn activation share_index antialiasing xnor binary "
        "flipped dontloadscales",
        _CONVOLUTION_TRAINING,
        "coordconv",
    ),
    SectionKind(
        "deconvolutional deconv",
        conv_dense.deconvolutional,
        "filters size stride pad padding batch_normalize activation dontloadscales",
    ),
    SectionKind("local", conv_dense.local, "filters size stride pad activation"),
    SectionKind(" ".join(("implicit", *implicit.YOLORS)), implicit.implicit, "filters atoms", "mean std"),
    *(SectionKind(f"{name} {name}_2d", implicit.apply_to_channels, "from") for name in implicit.APPLIERS),
    SectionKind("connected conn", conv_dense.connected, "output batch_normalize activation dontloadscales"),
    SectionKind("batchnorm", conv_dense.batchnorm, role="normalisation"),
    SectionKind("activation", shape_ops.activation, "activation", role="activation"),
    SectionKind("logistic", shape_ops.logistic, role="activation"),
    SectionKind(
        "maxpool max", pooling.maxpool, f"{_WINDOW} antialiasing maxpool_depth out_channels", "", "maxpool_zero_nonmax"
    ),
    SectionKind("local_avgpool local_avg", pooling.local_avgpool, _WINDOW),
    SectionKind("avgpool avg", pooling.avgpool),
    SectionKind("route", merge_ops.route, "layers groups group_id"),
    SectionKind("shortcut", merge_ops.shortcut, "from activation weights_type weights_normalization alpha beta"),
    SectionKind("scale_channels", merge_ops.scale_channels, "from scale_wh activation"),
    SectionKind("sam", merge_ops.sam, "from activation"),
    SectionKind("upsample", shape_ops.upsample, "stride scale"),
    SectionKind("reorg", shape_ops.reorg, "stride reverse"),
    SectionKind("reorg3d", shape_ops.reorg3d, "stride reverse"),
    SectionKind("crop", shape_ops.crop, "crop_width crop_height noadjust", "flip angle saturation exposure shift"),
    SectionKind("softmax soft", shape_ops.softmax, "groups temperature tree", "noloss", "spatial"),
    SectionKind("dropout", shape_ops.passing, "", "probability dropblock dropblock_size_rel dropblock_size_abs"),
    SectionKind("empty silence", shape_ops.passing),
    SectionKind("cost", shape_ops.passing, "", "type scale ratio noobj thresh"),
    SectionKind(
        "contrastive",
        shape_ops.passing,
        "",
        "classes temperature yolo_layer cls_normalizer max_delta contrastive_neg_max",
    ),
    SectionKind("yolo", heads.yolo, f"{_YOLO} new_coords", _HEAD_TRAINING),
    SectionKind("Gaussian_yolo", heads.gaussian_yolo, f"{_YOLO} yolo_point", _HEAD_TRAINING),
    SectionKind("region", heads.region, "classes num coords anchors softmax tree", _HEAD_TRAINING),
    SectionKind("detection", heads.detection, "classes num coords side softmax sqrt", f"{_HEAD_TRAINING} forced reorg"),
)
BY_NAME = {name.lower(): kind for kind in SECTIONS for name in kind.names.split()}

# Sections that some Darknet has and this reader does not, by whether they take numbers from the weights file.
UNSUPPORTED_WITH_WEIGHTS = _words("rnn gru lstm crnn conv_lstm")
UNSUPPORTED_WITHOUT_WEIGHTS = _words("normalization lrn history l2norm iseg")
