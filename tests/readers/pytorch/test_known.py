"""Bare state dicts of torchvision's and timm's architectures."""

import pytest

from tests.readers.pytorch import kit
from trtstudio.core.errors import UserError

pytestmark = pytest.mark.pytorch
SMALL = "1x3x32x32"
SHUFFLE = "trained(models.shufflenet_v2_x0_5(num_classes=3))"


def saved(folder, model, saving="torch.save(model.state_dict(), file)", change="", shape="(1, 3, 32, 32)"):
    head = "import argparse, timm, safetensors.torch; from torchvision import models; file = folder / 'weights.pth'"
    kit.make(folder, head, f"model = {model}", change, f"answer(trained(model), {shape})", saving)
    return folder / "weights.pth"


def test_a_resnet_with_her_own_channels_and_classes_needs_no_question(tmp_path):
    change = "model.conv1 = nn.Conv2d(1, 64, 7, 2, 3); model.fc = nn.Sequential(nn.Dropout(), nn.Linear(512, 3))"
    saving = (
        "torch.save({'model': nn.DataParallel(model).state_dict(), 'class_to_idx': {'b': 1, 'c': 2, 'a': 0}}, file)"
    )
    file = saved(tmp_path, "models.resnet18()", saving, change, "(1, 1, 32, 32)")
    lowered = kit.gives_the_answer(file, "1x1x32x32")
    assert (lowered.labels, lowered.declared_task, lowered.image) == (("a", "b", "c"), "classify", None)
    found = kit.scan(file)
    assert (found.graph.description, found.inputs[0].shape) == ("Weights of resnet18 of torchvision", (1, 1, 224, 224))
    assert found.changes[0].warning and "224 x 224" in found.changes[0].text


def test_architectures_that_compute_differently_are_asked_about_unless_the_checkpoint_names_one(tmp_path):
    model = "timm.create_model('tf_mobilenetv3_small_100', num_classes=2)"
    file = saved(tmp_path, model, "safetensors.torch.save_file(model.state_dict(), file)")
    assert list(kit.asked(file).choices) == ["timm/mobilenetv3_small_100", "timm/tf_mobilenetv3_small_100"]
    kit.gives_the_answer(file, SMALL, values={"architecture": "timm/tf_mobilenetv3_small_100"})
    notes = "argparse.Namespace(model='tf_mobilenetv3_small_100.in1k', img_size=32)"
    saved(tmp_path, model, f"torch.save({{'state_dict': model.state_dict(), 'args': {notes}}}, file)")
    kit.gives_the_answer(file)


def test_a_training_checkpoint_with_two_sets_of_weights_asks_which(tmp_path):
    saving = """
        other = models.shufflenet_v2_x0_5(num_classes=3)
        other(torch.rand(2, 3, 32, 32)).sum().backward()
        (optimiser := torch.optim.Adam(other.parameters())).step()
        ema = {f"model._orig_mod.{key}": value for key, value in model.state_dict().items()}
        ema["criterion.weight"] = torch.ones(3)
        saved = {"model": other.state_dict(), "ema": ema, "adam": optimiser.state_dict(), "best": np.float64(1)}
        torch.save(saved, file, _use_new_zipfile_serialization=False)
    """
    file = saved(tmp_path, SHUFFLE, saving)
    assert list(kit.asked(file).choices) == ["model", "ema"]
    kit.gives_the_answer(file, SMALL, values={"weights": "ema"})


def test_a_deeper_head_asks_for_its_activation(tmp_path):
    head = "model.fc = nn.Sequential(nn.Linear(1024, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 2))"
    file = saved(tmp_path, SHUFFLE, "import pickle; file.write_bytes(pickle.dumps(model.state_dict()))", head)
    assert kit.asked(file).subject == "head_activation"
    kit.gives_the_answer(file, SMALL, values={"head_activation": "gelu"})


def test_a_transformers_picture_size_is_read_from_its_positions_and_no_head_gives_an_embedding(tmp_path):
    file = saved(tmp_path, "timm.create_model('test_vit', img_size=32, num_classes=0)")
    assert kit.gives_the_answer(file).declared_task == "embed"


def test_a_segmenter_asks_for_its_size(tmp_path):
    change = "whole, model = model, nn.Sequential(model); model.forward = lambda x: whole(x)['out']"
    model = "models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=2)"
    file = saved(tmp_path, model, "torch.save(whole.state_dict(), file)", change)
    assert kit.gives_the_answer(file, SMALL).declared_task == "segment"
    assert kit.asked(file).proposal == "1x3x512x512"


@pytest.mark.parametrize("saving", ["", ", _use_new_zipfile_serialization=False"])
def test_a_file_that_is_cut_off_says_so(tmp_path, saving):
    file = saved(tmp_path, "nn.Conv2d(3, 200, 3)", f"torch.save(model.state_dict(), file{saving})")
    file.write_bytes(file.read_bytes()[:-3000])
    with pytest.raises(UserError, match="cut off"):
        kit.lower(file)


def test_a_model_whose_layers_without_weights_were_changed_is_not_taken_on_trust(tmp_path):
    file = saved(tmp_path, SHUFFLE, change="model.softmax = nn.Softmax(1)")
    question = kit.asked(file)
    assert "'softmax'" in question.text and list(question.choices) == ["torchvision/shufflenet_v2_x0_5"]
    kit.gives_the_answer(file, SMALL, values={"architecture": "torchvision/shufflenet_v2_x0_5"})


def test_pruned_half_precision_weights_with_their_scaling(tmp_path):
    change = "from torch.nn.utils import prune; prune.l1_unstructured(model.fc, 'weight', 0.5); model.half().float()"
    notes = (
        "'mean': [0.1, 0.2, 0.3], 'std': [0.5] * 3, 'config': {'image_size': 32, 'id2label': dict(zip('210', 'cba'))}"
    )
    file = saved(tmp_path, SHUFFLE, f"torch.save({{'net': model.half().state_dict(), {notes}}}, file)", change)
    lowered = kit.gives_the_answer(file, tolerance=5e-3)
    assert (lowered.image.mean, lowered.image.width, lowered.labels) == ((0.1, 0.2, 0.3), 32, ("a", "b", "c"))


def test_the_arguments_of_timms_training_script_give_its_own_steps(tmp_path):
    notes = """argparse.Namespace(model="test_resnet", img_size=None, input_size=[3, 32, 48], crop_pct=0.8, mean=None,
        std=None, interpolation="bicubic", aa=None, train_interpolation="random")"""
    saving = f"torch.save({{'state_dict': model.state_dict(), 'args': {notes}}}, file)"
    image = kit.lower(saved(tmp_path, "timm.create_model('test_resnet')", saving)).image
    assert (image.height, image.width, image.short_side, image.fit) == (32, 48, 40, "crop")
    assert (image.mean, image.resize) == ((0.5, 0.5, 0.5), "bicubic")


def test_the_first_format_of_all_is_read_as_pytorch_reads_it(tmp_path):
    saving = """
        import io, pickle, struct, tarfile
        state = {key: it for key, it in model.state_dict().items() if it.ndim}
        dumps, count = lambda it: pickle.dumps(it, 2), len(state)
        storages, tensors = [dumps(count)], [dumps(count)]
        for n, it in enumerate(state.values()):
            storages += dumps((n, "cuda:0", torch.FloatStorage)), struct.pack("<q", it.numel()), it.numpy().tobytes()
            sizes = struct.pack(f"<{2 * it.ndim + 2}q", it.ndim, *it.shape, *it.stride(), 0)
            tensors += dumps((count + n, n, torch.FloatTensor)), sizes
        class Writer(pickle.Pickler):
            numbers = {id(it): str(count + n) for n, it in enumerate(state.values())}
            persistent_id = lambda self, it: self.numbers.get(id(it))
        Writer(main := io.BytesIO(), 2).dump(state)
        members = dict(sys_info=[dumps({})], pickle=[main.getvalue()], tensors=tensors, storages=[*storages, dumps([])])
        with tarfile.open(file, "w") as archive:
            for name, parts in members.items():
                (member := tarfile.TarInfo(name)).size, member.mtime = sum(map(len, parts)), 0.5
                archive.addfile(member, io.BytesIO(b"".join(parts)))
        assert torch.equal(torch.load(file, "cpu", weights_only=False)["fc.weight"], model.fc.weight)
    """
    kit.gives_the_answer(saved(tmp_path, SHUFFLE, saving), SMALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        *(
            f"models.{name}(num_classes=3)"
            for name in ("mnasnet0_5", "densenet121", "efficientnet_b0", "squeezenet1_1")
        ),
        *(
            f"models.{name}(num_classes=3)"
            for name in ("convnext_tiny", "swin_t", "mobilenet_v3_small", "mobilenet_v2")
        ),
        "models.vit_b_32(image_size=64, num_classes=3)",
        "timm.create_model('regnety_002', num_classes=3)",
    ],
)
def test_the_usual_families(tmp_path, model):
    file = saved(tmp_path, model, shape="(2, 3, 64, 64)")
    kit.gives_the_answer(file, "2x3x64x64")


@pytest.mark.slow
def test_a_video_model_asks_for_its_size(tmp_path):
    file = saved(tmp_path, "models.video.mc3_18(num_classes=2)", shape="(1, 3, 4, 16, 16)")
    assert kit.asked(file).proposal == "1x3x16x112x112"
    kit.gives_the_answer(file, "1x3x4x16x16")
