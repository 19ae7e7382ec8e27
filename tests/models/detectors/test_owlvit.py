import cv2
import pytest
import torch
from owl import NAME, TOWER, generate_noise, load_model, read_street_frames, write_tiny
from torchvision.ops import box_convert, box_iou

from ovtr import InputError, Tracker
from ovtr.checkpoints.hub import load_pretrained
from ovtr.models.detectors.owlvit.backbone import OwlViT
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.text.hub_encoder import HubTextEncoder

TEXTS = ["bicycle", "red car", "man with a hat"]


@torch.no_grad()
def assert_equals_transformers(name, reference, pixels):
    text_encoder, network = HubTextEncoder(name), OwlViT(name)
    tokens = text_encoder.tokenizer(
        [f"a photo of a {w}" for w in TEXTS], padding=True, return_tensors="pt"
    )
    expected = reference(pixel_values=pixels, **tokens)
    corners = box_convert(expected.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1)
    network.prepare_inference(torch.float32)
    [patches] = network(pixels)
    torch.testing.assert_close(
        patches.compute_logits(text_encoder(TEXTS)), expected.logits[0], atol=5e-3, rtol=0
    )
    torch.testing.assert_close(patches.boxes, corners, atol=1e-4, rtol=0)


def test_real_weights_match_transformers():
    from transformers import AutoProcessor, OwlViTForObjectDetection

    frame = cv2.resize(read_street_frames(120)[0], (768, 768))
    pixels = load_pretrained(AutoProcessor, NAME)(images=frame, return_tensors="pt").pixel_values
    actual = PatchPreprocessor(size=None).prepare_frames([frame])
    torch.testing.assert_close(actual, pixels, atol=1e-4, rtol=0)
    assert_equals_transformers(NAME, load_pretrained(OwlViTForObjectDetection, NAME), actual)


@pytest.mark.parametrize(("model_class", "patch_size"), [("OwlViT", 14), ("Owlv2", 16)])
def test_other_owl_models_run_in_the_baseline(tmp_path, model_class, patch_size):
    reference = write_tiny(tmp_path, model_class, patch_size, 6 * patch_size)
    assert_equals_transformers(str(tmp_path), reference, torch.randn(1, 3, *[6 * patch_size] * 2))
    options = {"model.detector.backbone.name": str(tmp_path)}
    tracker = Tracker("dog", config="ovtrack_owlvit", score_thr=0.01, cfg_options=options)
    first, second = (tracker.update(generate_noise(90, 160)) for _ in range(2))
    assert len(first) > 0
    assert set(first.ids) & set(second.ids)


@pytest.mark.parametrize(
    ("config", "module", "message"),
    [
        ("ovtr_owlvit", "backbone", "the calibrator was fitted to"),
        ("ovtrack_owlvit", "text_encoder", "is another model than backbone.name"),
    ],
)
def test_modules_of_two_backbones_are_never_combined(tmp_path, config, module, message):
    write_tiny(tmp_path, "Owlv2")
    with pytest.raises(InputError, match=message):
        Tracker("dog", config=config, cfg_options={f"model.detector.{module}.name": str(tmp_path)})


def test_a_wide_frame_gives_the_boxes_of_its_padded_square():
    model = load_model("ovtrack_owlvit")
    wide = model.detector.preprocessor.prepare_frames(read_street_frames(120))
    square = torch.nn.functional.pad(wide, (0, 0, 0, wide.shape[3] - wide.shape[2]))
    [cropped], [padded] = model.detector.backbone(wide), model.detector.backbone(square)
    man, scale = model.detector.text_encoder(["man"]), torch.tensor([1, wide.shape[2] / 768] * 2)
    actual, expected = (
        patches.boxes[patches.compute_logits(man).argmax()] for patches in (cropped, padded)
    )
    assert box_iou((actual * scale)[None], expected[None]) > 0.8


@pytest.mark.parametrize(
    ("frame", "size", "expected"),
    [
        ((1080, 1920), "fit", (448, 768)),
        ((1920, 1080), "fit", (768, 448)),
        ((480, 640), "fit", (512, 672)),
        ((10, 4000), "fit", (320, 768)),
        ((1080, 1920), 256, (256, 448)),
        ((9, 100), None, (32, 96)),
    ],
)
def test_input_sizes(frame, size, expected):
    assert PatchPreprocessor(size).prepare_frames([generate_noise(*frame)]).shape[2:] == expected


def test_frozen_weights_stay_out_of_checkpoints(tmp_path):
    write_tiny(tmp_path)
    model = torch.nn.ModuleDict(dict(frozen=OwlViT(str(tmp_path)), head=torch.nn.Linear(1, 1)))
    assert list(model.state_dict()) == ["head.weight", "head.bias"]
    assert not any(model.load_state_dict(model.state_dict()))


def test_a_strip_gets_the_positions_of_the_squares_top_rows(tmp_path):
    write_tiny(tmp_path)
    network, square = OwlViT(str(tmp_path)), torch.randn(1, 3, 96, 96)
    network.network.layers = torch.nn.ModuleList()  # without attention, a patch sees only itself
    [whole], [strip] = network(square), network(square[:, :, :32])
    torch.testing.assert_close(strip.features, whole.features[:12])


@pytest.mark.parametrize("pickled", [False, True])
def test_clips_text_tower_equals_transformers(tmp_path, pickled):
    from transformers import AutoTokenizer, CLIPConfig, CLIPModel

    model = CLIPModel(CLIPConfig(text_config=TOWER, vision_config=TOWER, projection_dim=8)).eval()
    tokenizer = load_pretrained(AutoTokenizer, NAME)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    if pickled:
        (tmp_path / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = model.text_projection(model.text_model(**tokens).pooler_output)
    torch.testing.assert_close(HubTextEncoder(str(tmp_path)).embed_sentences(TEXTS), expected)
