"""The real DETR, and zero-shot detectors of transformers' own classes with tiny random weights."""

from itertools import islice, product

import numpy as np
import pytest
import torch
import transformers
from by_detection import build_model
from owl import NAME, generate_noise, read_street_frames, write_tiny
from PIL import Image

from ovtr import InputError, Tracker
from ovtr.checkpoints.hub import get_model_directory, load_pretrained
from ovtr.evaluation.hota import FrameBoxes, compute_hota
from ovtr.labels.files import read_labels
from ovtr.models.detectors.transformers import TransformersDetector, ZeroShotDetector
from ovtr.structures.key_frame import View
from ovtr.structures.vocabulary import Vocabulary
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession
from ovtr.video.reading import open_source

PERSON = Vocabulary.parse("person")
TEXTS = ["dog", "red car", "st. bernard"]


@pytest.fixture(scope="module")
def detr():
    return Tracker(config="by_detection/detr_queries", size=320).model


@pytest.fixture(scope="module")
def owlv2(tmp_path_factory):
    write_tiny(directory := tmp_path_factory.mktemp("owlv2"), "Owlv2")
    images = transformers.Owlv2ImageProcessor(size=dict(height=96, width=96))
    tokenizer = load_pretrained(transformers.AutoTokenizer, NAME)
    transformers.Owlv2Processor(images, tokenizer).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def grounding_dino(tmp_path_factory):
    directory = tmp_path_factory.mktemp("grounding_dino")
    # The model tells phrases apart by BERT's ids for its special tokens and the full stop.
    vocabulary = {f"[unused{index}]": index for index in range(1030)}
    ids = {"[PAD]": 0, "[UNK]": 100, "[CLS]": 101, "[SEP]": 102, "[MASK]": 103, ".": 1012}
    ids |= {word: 200 + i for i, word in enumerate(["dog", "red", "car", "st", "bern", "##ard"])}
    vocabulary = {token: i for token, i in vocabulary.items() if i not in ids.values()} | ids
    swin = dict(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4], window_size=2
    )
    bert = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(**swin), text_config=dict(bert, vocab_size=1030),
        d_model=32, encoder_layers=1, decoder_layers=2, encoder_ffn_dim=32, decoder_ffn_dim=32,
        num_queries=12, max_text_len=32,
    )  # fmt: skip
    torch.manual_seed(0)
    model = transformers.GroundingDinoForObjectDetection(config)
    model.model.decoder.layer_norm.weight.data.fill_(0.1)  # so that scores do not all reach 1
    model.save_pretrained(directory)
    images = transformers.GroundingDinoImageProcessor(size=dict(shortest_edge=96, longest_edge=160))
    tokenizer = transformers.BertTokenizer(vocab=vocabulary)
    transformers.GroundingDinoProcessor(images, tokenizer).save_pretrained(directory)
    return str(directory)


def denormalize_boxes(detections, rgb):
    return detections.bboxes * torch.tensor(rgb.shape[1::-1] * 2)


def test_detr_boxes_match_the_transformers_pipeline(detr, monkeypatch):
    monkeypatch.setattr(detr.detector, "calibration", None)
    [rgb] = read_street_frames(120)
    directory = get_model_directory("facebook/detr-resnet-50")
    size = dict(shortest_edge=320, longest_edge=533)
    processor = transformers.AutoImageProcessor.from_pretrained(directory, size=size)
    pipeline = transformers.ObjectDetectionPipeline(
        model=detr.detector.network, image_processor=processor, device="cpu"
    )
    reference = sorted(pipeline(Image.fromarray(rgb), threshold=0.9), key=lambda box: -box["score"])
    [detections] = detr.detector([View(rgb)], prompts := detr.embed(None))
    detections = detections[detections.scores > 0.9]
    assert [prompts.names[label] for label in detections.labels] == [
        box["label"] for box in reference
    ]
    corners = [list(box["box"].values()) for box in reference]
    assert (
        len(corners) > 1 and np.abs(denormalize_boxes(detections, rgb).numpy() - corners).max() <= 1
    )
    assert "n/a" not in prompts.names


def test_texts_select_among_detr_classes(detr):
    tracker = Tracker("zebra, automobile", model=detr)
    first, second = (tracker.update(rgb) for rgb in read_street_frames(120, 121))
    assert set(first.names) == {"automobile"} and set(first.labels) == {1}
    assert set(first.ids) & set(second.ids)
    with pytest.raises(InputError, match=r'"camel" is none.*skip_unknown_words'):
        tracker.set_texts("person, camel")
    with pytest.raises(InputError, match="no example images"):
        tracker.set_texts(None, examples=dict(mug=generate_noise(8, 8)))


@pytest.mark.parametrize(("name", "frames"), [("TUD-Stadtmitte", 120), ("PETS09-S2L1", 37)])
def test_behind_detr_the_default_tracker_is_as_good_as_bytetracker(
    detr, shared, monkeypatch, name, frames
):
    labels = read_labels(shared / "data/videos/annotations.json")
    span = labels.spans[[video.name for video in labels.videos].index(name)]
    ground_truth = [
        labels.ground_truth.sort_by_image().select_images(range(image, image + 1))
        for image in span[:frames]
    ]
    source, prompts = open_source(shared / f"data/videos/{name}.mp4"), detr.embed(PERSON)
    detect, cached = detr.detector.detect, {}

    def detect_cached(views, prompts):
        cached.update((v.frame, detect([v], prompts)[0]) for v in views if v.frame not in cached)
        return [cached[view.frame] for view in views]

    def compute_model_hota(model):
        session = TrackingSession(model, lambda: prompts, VideoInfo.from_source(source), rate=3.5)
        pairs = zip(ground_truth, session.track_frames(islice(source, frames)), strict=True)
        boxes = [FrameBoxes(gt.tracks, gt.corners, t.ids, t.boxes) for gt, (_, t) in pairs]
        return compute_hota([boxes])["HOTA"]

    monkeypatch.setattr(detr.detector, "detect", detect_cached)
    byte = Tracker(config="by_detection/detr_bytetrack").model
    byte.detector = detr.detector
    assert compute_model_hota(detr) >= compute_model_hota(byte) > 20


def test_model_without_a_detection_head_is_rejected(tmp_path):
    tower = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.YolosModel(transformers.YolosConfig(**tower)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="is not a trained detector"):
        TransformersDetector(str(tmp_path))


def test_owlv2_boxes_are_normalized_and_exclude_the_padding(owlv2):
    detector, rgb = ZeroShotDetector(owlv2, nms_iou=None), generate_noise(48, 96)
    [detections] = detector([View(rgb)], detector.embed(Vocabulary.parse(TEXTS)))
    outputs = detector.network(**detector.processor(rgb, [TEXTS], return_tensors="pt"))
    scores, labels = outputs.logits[0].sigmoid().max(1)
    centers = outputs.pred_boxes[0, scores > 0.01, :2] * torch.tensor([1, 2])
    is_inside = centers[:, 1] < 1
    assert is_inside.sum() > 3 and not is_inside.all()
    assert detections.labels.tolist() == labels[scores > 0.01][is_inside].tolist()
    torch.testing.assert_close(detections.bboxes.view(-1, 2, 2).mean(1), centers[is_inside])


def test_grounding_dino_boxes_take_the_label_of_their_best_token(grounding_dino):
    detector, rgb = ZeroShotDetector(grounding_dino, nms_iou=None), generate_noise(48, 80)
    [detections] = detector([View(rgb)], detector.embed(Vocabulary.parse(TEXTS)))
    inputs = detector.processor(images=rgb, text=". ".join(TEXTS) + ".", return_tensors="pt")
    tokens = detector.processor.tokenizer.convert_ids_to_tokens(inputs.input_ids[0])
    assert tokens[1:-1] == ["dog", ".", "red", "car", ".", "st", ".", "bern", "##ard", "."]
    outputs = detector.network(**inputs)
    probabilities = outputs.logits[0].sigmoid()
    name_scores = torch.stack(
        [probabilities[:, a:b].amax(1) for a, b in [(1, 2), (3, 5), (6, 10)]], 1
    )
    assert (
        detections.labels.tolist() == name_scores.argmax(1).tolist()
        and len(set(detections.labels.tolist())) > 1
    )
    torch.testing.assert_close(detections.scores, name_scores.amax(1))
    [reference] = detector.processor.post_process_grounded_object_detection(
        outputs, threshold=0, target_sizes=[(48, 80)]
    )
    torch.testing.assert_close(denormalize_boxes(detections, rgb), reference["boxes"])


def test_grounding_dino_splits_a_long_vocabulary_into_captions(grounding_dino):
    detector, views = ZeroShotDetector(grounding_dino, nms_iou=None), [View(generate_noise(48, 80))]
    first = [" ".join(pair) for pair in product(["dog", "red", "car"], repeat=2)] + ["st st"]

    def detect_names(names):
        [raw] = detector.detect(views, detector.embed(Vocabulary(tuple(names))))
        return [
            (names[label], score)
            for label, score in zip(raw.labels, raw.scores.tolist(), strict=True)
        ]

    # The first ten names fill the 32 tokens exactly.
    assert detect_names(first + TEXTS[::2]) == detect_names(first) + detect_names(TEXTS[::2])


def test_presets_apply_only_to_their_model(grounding_dino):
    preset = dict(size=64, calibration=(1.0, -2.0))
    other = ZeroShotDetector(grounding_dino, presets={"another/model": preset})
    assert other.calibration is None and other.resize_options == {}
    same = ZeroShotDetector(grounding_dino, presets={grounding_dino: preset}, size=32)
    assert same.calibration == (1.0, -2.0) and same.resize_options["size"]["shortest_edge"] == 32


@pytest.mark.parametrize(
    ("fixture_name", "config"),
    [("owlv2", "owlv2_association"), ("grounding_dino", "grounding_dino_queries")],
)
def test_shipped_zero_shot_configs_track(fixture_name, config, request):
    options = {"model.detector.name": request.getfixturevalue(fixture_name)}
    tracker = Tracker(TEXTS, config=f"by_detection/{config}", cfg_options=options, score_thr=0.05)
    first, second = (tracker.update(generate_noise(64, 64)) for _ in range(2))
    assert len(first) > 0 and set(first.names) <= set(TEXTS) and set(first.ids) & set(second.ids)
    with pytest.raises(InputError, match="shorten the class name"):
        tracker.set_texts("a " * 40)
    with pytest.raises(InputError, match="needs class names"):
        tracker.set_texts(None)


@pytest.mark.parametrize("tracker", ["Association", "QuasiDenseTracker"])
def test_tracker_that_needs_embeddings_rejects_a_detector_without(owlv2, tracker):
    with pytest.raises(InputError, match="needs appearance embeddings"):
        build_model(dict(type="ZeroShotDetector", name=owlv2), dict(type=tracker))
