"""The training configs, with tiny models, on a small LVIS-format dataset."""

import numpy as np
import pytest
import torch
from blocks import write_blocks
from mmdet.registry import DATASETS
from mmengine.runner import Runner
from ovtr_goldens import write_standin_files

from ovtr import Tracker
from ovtr.apis.configs import CONFIGS, load_config
from ovtr.apis.inference import init_model
from ovtr.checkpoints.description import iter_component_configs
from ovtr.checkpoints.embedding_file import Embeddings
from ovtr.checkpoints.tensor_files import write_safetensors
from ovtr.checkpoints.weights import publish_checkpoint, read_weights
from ovtr.datasets.images.class_embeddings import build_embeddings
from ovtr.engine.step_timing import measure_step
from ovtr.engine.training import build_runner_config, train_model
from ovtr.errors import InputError
from ovtr.models.building import catch_build_errors
from ovtr.models.text.hashed import HashedWordEncoder
from ovtr.models.text.hub_encoder import HubTextEncoder
from ovtr.structures.vocabulary import Vocabulary, clean_name

ABLATIONS = sorted(f"ablations/{path.name}" for path in (CONFIGS / "ablations").glob("*.py"))
CLASSES = ("Red_Box", "cat", "yak", "ox")
FRAME = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)


def write_embeddings(path, names=CLASSES, encoder=None):
    text = HashedWordEncoder(32)(list(map(clean_name, names)))
    if encoder is not None:
        text = text.roll(1, 1)
    embeddings = Embeddings(
        path, names, text, text.flip(1), encoder or dict(type="HashedWordEncoder")
    )
    write_safetensors(path, *embeddings.to_file_content())
    return str(path)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = write_blocks(tmp_path_factory.mktemp("lvis"), images=1).parent
    write_embeddings(directory / "embeddings.safetensors")
    return directory


def load_small_data_config(name, data):
    """Return the config `name` with the dataset in `data`, small images and one epoch."""
    cfg = load_config(name, {"train_cfg.max_epochs": 1, "log_level": "ERROR"})
    loader = dict(num_workers=0, persistent_workers=False)
    dataset = dict(ann_file=str(data / "annotations.json"), serialize_data=False)
    cfg.merge_from_dict(dict(train_dataloader=dict(loader, dataset=dataset)))
    for component in iter_component_configs(cfg.train_dataloader.dataset.pipeline):
        small = dict(size=(64, 96), scales=[(96, 64)], crop_size=(48, 64))
        component.update({key: value for key, value in small.items() if key in component})
    return cfg


def load_tiny_config(name, data, **options):
    cfg, tiny = load_small_data_config(name, data), load_config("_base_/models/ovtr_tiny.py").model
    for component in ("data_preprocessor", "encoder", "decoder", "head", "updater"):
        for key in ("fusion", "category_isolation", "content_isolation"):
            tiny[component].pop(key, None)
        if cfg.model[component] is not None:
            disabled = {key: None for key, value in cfg.model[component].items() if value is None}
            cfg.model[component].update(tiny[component] | disabled)
    if cfg.model.encoder.get("fusion"):
        cfg.model.encoder.fusion.embed_dim = 16
    cfg.model.criterion.assigner.carry_iou = 0.0  # otherwise random weights propagate no track
    if cfg.model.criterion.type == "PretrainingCriterion":
        cfg.model.criterion.update(embed_dims=64, text_dims=32, num_layers=2)
    embeddings = str(data / "embeddings.safetensors")
    cfg.model.text_encoder.embeddings = cfg.model.criterion.image_embeddings = embeddings
    cfg.merge_from_dict({key.replace("__", "."): value for key, value in options.items()})
    return cfg


@pytest.fixture(scope="module")
def pretrained(data):
    """A checkpoint of each pretraining config."""
    paths = {}
    for name in ("ovtr_r50_lvis_pretrain", "ovtr_r50_lvis_paper_pretrain"):
        train_model(load_tiny_config(name, data, load_from=None), data / name)
        paths[name] = str(data / name / "epoch_1.pth")
    return paths


@pytest.fixture(scope="module")
def tracking(data, pretrained):
    cfg = load_tiny_config("ovtr_r50_lvis", data, load_from=pretrained["ovtr_r50_lvis_pretrain"])
    cfg.train_cfg.max_epochs = 2
    train_model(cfg, data / "tracking")
    return data / "tracking/epoch_2.pth"


def find_changed_keys(before, after):
    old, new = read_weights(before).tensors, read_weights(after).tensors
    return {key for key in old.keys() & new.keys() if not old[key].equal(new[key])}


def test_tracking_stage_unfreezes_decoder_after_first_epoch(pretrained, tracking):
    def get_modules(keys):
        return {".".join(key.split(".")[: 3 if "decoder.layers" in key else 1]) for key in keys}

    first = tracking.with_name("epoch_1.pth")
    assert get_modules(find_changed_keys(pretrained["ovtr_r50_lvis_pretrain"], first)) == {
        "decoder.layers.0"
    }
    later = {"decoder", "decoder.layers.0", "decoder.layers.1", "head", "updater"}
    assert get_modules(find_changed_keys(first, tracking)) == later


@pytest.mark.parametrize(
    "name", ["ovtr_lite_r50_lvis", "ovtr_r50_custom", "ovtr_r50_lvis_paper", *ABLATIONS]
)
def test_config_runs_training_step(name, data, pretrained, tmp_path):
    cfg = load_tiny_config(name, data, default_hooks__checkpoint=None)
    start = pretrained[f"ovtr_r50_lvis{'_paper' if 'fusion' in cfg.model.encoder else ''}_pretrain"]
    cfg.load_from = start
    model, before = train_model(cfg, tmp_path).model, read_weights(start).tensors
    key = "decoder.layers.0.self_attn.value.weight"
    assert not model.state_dict()[key].cpu().equal(before[key])


def test_ablation_configs_are_distinct():
    configs = [load_config(name) for name in ABLATIONS]
    assert len({repr((cfg.model, cfg.default_hooks)) for cfg in configs}) == len(configs) == 14


@pytest.mark.parametrize(
    ("name", "rates", "lengths"),
    [
        ("ovtr_r50_lvis", [2e-4] + [4e-5] * 13 + [4e-6] * 3, [2] * 5 + [3] * 3 + [4] * 7 + [5] * 2),
        ("ovtr_r50_lvis_paper", [4e-5] * 10 + [4e-6] * 3 + [4e-7] * 2,
         [2] * 4 + [3] * 3 + [4] * 7 + [5]),
        ("ovtr_r50_lvis_pretrain", [4e-4] + [4e-5] * 19 + [4e-6] * 13, [1] * 33),
        ("ovtr_r50_lvis_paper_pretrain", [2e-4] * 10 + [2e-5] * 10 + [2e-6] * 4, [1] * 24),
    ],
)  # fmt: skip
def test_schedules_match_published_values(name, rates, lengths, tmp_path, monkeypatch):
    from toy import ToyTracker, build_toy_config

    published, steps, step = load_config(name), [], ToyTracker.train_step

    def record_step(model, data, optim_wrapper):
        steps.append((optim_wrapper.optimizer.param_groups[0]["lr"], len(data["inputs"][0])))
        return step(model, data, optim_wrapper)

    monkeypatch.setattr(ToyTracker, "train_step", record_step)
    cfg = build_toy_config(default_hooks=dict(checkpoint=None), train_dataloader__dataset__length=1)
    for key in ("train_cfg", "optim_wrapper", "param_scheduler"):
        cfg[key] = published[key]
    cfg.train_dataloader.dataset.clip_length = published.train_dataloader.dataset.get(
        "clip_length", 2
    )
    if "clip_length" in published.default_hooks:
        cfg.default_hooks.clip_length = published.default_hooks.clip_length
    train_model(cfg, tmp_path)
    np.testing.assert_allclose(steps, list(zip(rates, lengths, strict=True)))


def test_novel_classes_are_excluded_from_training(data, pretrained, tmp_path):
    """Neither as boxes, through a mosaic, nor as negatives."""
    names = [path.name for path in CONFIGS.glob("*_lvis*.py")] + ABLATIONS
    assert all(load_config(name).train_dataloader.dataset.base_only for name in names)
    cfg = load_tiny_config("ovtr_r50_lvis", data)
    with catch_build_errors("the data set"):
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
    model = Runner.from_cfg(build_runner_config(cfg, tmp_path, "none")).model
    model.set_classes(dataset.metainfo)
    clips = [[f.gt_instances.labels for f in dataset[0]["data_samples"]] for _ in range(20)]
    assert max(len(clip[0]) for clip in clips) > 4
    assert model.criterion.sampler(clips).unique().tolist() == [0, 1, 3]


def test_checkpoint_tracks_new_texts_without_embedding_file(data, tracking, tmp_path):
    publish_checkpoint(tracking, tmp_path / "alone.safetensors", half=True)
    embeddings = data / "embeddings.safetensors"
    embeddings.rename(data / "away")
    try:
        models = [
            init_model(None, tmp_path / "alone.safetensors"),
            init_model(None, tracking),
            init_model(load_tiny_config("ovtr_r50_lvis", data), tracking),
        ]
    finally:
        (data / "away").rename(embeddings)
    texts = ["green giraffe", "red box"]
    for model in models:
        assert model.embed(None).names == CLASSES
        actual = model.embed(Vocabulary.parse(texts)).embeddings.cpu()
        torch.testing.assert_close(actual, HashedWordEncoder()(texts), atol=1e-3, rtol=0)
    tracks = Tracker(texts, checkpoint=tracking, score_thr=0.001).update(FRAME)
    assert len(tracks) and set(tracks.names) <= set(texts)


def test_checkpoint_rebuilds_hub_text_encoder(data, tmp_path):
    encoder = dict(type="HubTextEncoder", name="google/owlvit-base-patch32")
    file = tmp_path / "owl.safetensors"
    build_embeddings(data / "annotations.json", None, file, dict(text_encoder=encoder), "cpu")
    wide = dict(encoder=dict(text_dims=512), head=dict(align_dims=512))
    wide |= dict(text_encoder=dict(embeddings=str(file)), criterion=dict(align_to="text"))
    train_model(
        load_tiny_config("ovtr_r50_lvis", data, model=wide, load_from=None, frozen=[]), tmp_path
    )
    file.unlink()
    tracker = Tracker("a zebra foal", checkpoint=tmp_path / "epoch_1.pth", score_thr=0.001)
    assert set(tracker.update(FRAME).names) == {"a zebra foal"}
    actual = tracker.model.embed(Vocabulary.parse("cat, zebra")).embeddings.cpu()
    torch.testing.assert_close(actual, HubTextEncoder(encoder["name"])(["cat", "zebra"]))


def test_incompatible_embeddings_are_rejected(data, pretrained, tracking, tmp_path):
    other = dict(type="HubTextEncoder", name="another/model")
    foreign = write_embeddings(tmp_path / "a.safetensors", encoder=other)
    disjoint = write_embeddings(tmp_path / "b.safetensors", ("emu",), other)
    related = write_embeddings(tmp_path / "c.safetensors", ("emu",))
    for file in (foreign, disjoint):
        with pytest.raises(InputError, match="trained with different text embeddings"):
            init_model(None, tracking, text_embeddings=file)
    assert init_model(None, tracking, text_embeddings=related).embed(None).names == ("emu",)

    def start_training(name, file):
        options = dict(model__text_encoder__embeddings=file)
        cfg = load_tiny_config(
            name, data, load_from=pretrained["ovtr_r50_lvis_pretrain"], **options
        )
        train_model(cfg, tmp_path / "run")

    with pytest.raises(InputError, match=r"different text embeddings.*repeat pretraining"):
        start_training("ovtr_r50_lvis", foreign)
    with pytest.raises(InputError, match=r'the class "Red_Box".*ovtr prepare embeddings'):
        start_training("ovtr_r50_lvis", related)
    start_training("ovtr_r50_custom", foreign)  # this config retrains the text projection


def test_table_without_metadata_follows_class_order(data, tracking, tmp_path):
    torch.save(table := torch.randn(4, 32), file := str(tmp_path / "mine.pt"))
    paths = dict(text_encoder=dict(embeddings=file), criterion=dict(image_embeddings=file))
    train_model(
        load_tiny_config("ovtr_r50_custom", data, model=paths, load_from=str(tracking)), tmp_path
    )
    prompts = init_model(None, tmp_path / "epoch_1.pth").embed(Vocabulary.parse("ox"))
    assert prompts.names == CLASSES and prompts.is_requested.tolist() == [False, False, False, True]
    assert prompts.embeddings.cpu().equal(table)


def test_official_pretraining_files_load_into_tracking_stage(data, tmp_path):
    checkpoint, text, image = map(str, write_standin_files("det_pretrain"))
    cfg = load_small_data_config("ovtr_r50_lvis", data)
    cfg.update(load_from=checkpoint)
    cfg.model.criterion.image_embeddings = image
    cfg.model.text_encoder.embeddings = text
    runner = Runner.from_cfg(build_runner_config(cfg, tmp_path, "none"))
    assert runner.train_loop.max_epochs == 1
    runner.load_or_resume()
    expected = read_weights(checkpoint).tensors["patch2query.weight"]
    assert runner.model.encoder.text_proj.weight.cpu().equal(expected)

    custom_embeddings = str(data / "embeddings.safetensors")
    with pytest.raises(InputError, match=r"require iou_neg5_ens\.pth"):
        train_model(load_tiny_config("ovtr_r50_lvis", data, load_from=checkpoint), tmp_path)
    with pytest.raises(InputError, match=r"require iou_neg5_ens\.pth"):
        init_model(
            load_tiny_config("ovtr_r50_lvis", data), checkpoint, text_embeddings=custom_embeddings
        )


def test_measure_step_separates_phases():
    ticks = iter(range(1000))
    cfg = load_config("ovtr_smoke", {"train_dataloader.batch_size": 1})
    times = measure_step(cfg, steps=1, clip_length=3, clock=lambda: next(ticks))
    # Each of the 3 frames reads the clock twice, and the timed pass is subtracted from the step.
    assert (times.data, times.step, times.matcher_and_losses) == (1, 7 - 3, 3)
