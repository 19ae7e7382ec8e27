"""`ovtr reproduce`: test the authors' weights on TAO, and compare with the OVTR paper."""

import argparse
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ovtr.cli.options import add_cfg_options, add_device_arguments
from ovtr.errors import InputError

logger = logging.getLogger("ovtr")

SCORE_KEYS = [
    f"{split}/{name}" for split in ("novel", "base") for name in ("TETA", "LocA", "AssocA", "ClsA")
]
# The paper's Tables 1 and 9 by TAO split, in the order of `SCORE_KEYS`.
OVTR_SCORES = dict(
    val=(31.4, 54.4, 34.5, 5.4, 36.6, 52.2, 37.6, 20.1),
    test=(27.1, 47.1, 32.1, 2.1, 34.5, 51.1, 37.5, 14.9),
)
OVTR_LITE_SCORES = dict(val=(30.1, 52.7, 34.4, 3.1, 35.6, 51.3, 37.0, 18.6))


class Experiment(NamedTuple):
    title: str
    directory: str  # `_val` or `_test` is appended to this and to `config`
    config: str
    checkpoint: str
    paper_scores: Mapping[str, tuple[float, ...]]
    note: str = ""


class TaoSplit(NamedTuple):
    label_files: tuple[str, ...]  # OVTrack's and TETA's names for the same file
    video_count: int


EXPERIMENTS = (
    Experiment(
        "OVTR", "ovtr", "tao/ovtr_r50_no_isolation_tao", "ovtr_5_frame.pth", OVTR_SCORES,
        "OVTR runs as in the authors' evaluation scripts, which turn category isolation off.",
    ),
    Experiment(
        "OVTR with isolation", "ovtr_isolation", "tao/ovtr_r50_tao", "ovtr_5_frame.pth",
        OVTR_SCORES,
        "OVTR with isolation runs the same checkpoint as the paper describes the model.",
    ),
    Experiment(
        "OVTR-Lite", "ovtr-lite", "tao/ovtr_lite_r50_tao", "ovtr_lite.pth", OVTR_LITE_SCORES
    ),
)  # fmt: skip
EMBEDDINGS_FILE = "iou_neg5_ens.pth"
SPLITS = dict(
    val=TaoSplit(("validation_ours_v1.json", "tao_val_lvis_v1_classes.json"), 988),
    test=TaoSplit(("tao_test_burst_v1.json", "tao_test_lvis_v1_classes.json"), 1419),
)
TABLE_SIGNATURE = rb"TAO (val|test) +novel TETA"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("downloads", type=Path, help=f"directory of the authors' checkpoints and {EMBEDDINGS_FILE}")
    add("tao", type=Path, help="TAO's directory, with frames/ and annotations/")
    add("--split", choices=list(SPLITS), default="val", help="TAO's split (default: val)")
    add(
        "--work-dir", type=Path, default=Path("work_dirs/reproduce"),
        help="directory for the table, results and logs (default: work_dirs/reproduce)",
    )  # fmt: skip
    add("--resume", action="store_true", help="reuse the saved tracks that are still valid")
    add("--check", action="store_true", help="only validate the inputs")
    add_device_arguments(add)
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    experiments, labels_path, frame_root = _find_inputs(args.downloads, args.tao, args.split)
    from ovtr.apis.inference import init_model
    from ovtr.apis.testing import load_test_config, run_test
    from ovtr.evaluation.metric import list_result_outputs
    from ovtr.files import replace_atomically
    from ovtr.outputs import Output, guard_outputs, validate_outputs

    options = {
        "videos": str(args.tao),
        "test_dataloader.dataset.ann_file": str(labels_path.absolute()),
        "test_dataloader.dataset.frame_root": str(frame_root.absolute()),
        "test_cfg.resume": args.resume,
        "test_evaluator.skip_two_frame_videos": True,
    } | (args.cfg_options or {})
    embeddings_path = args.downloads / EMBEDDINGS_FILE
    settings = dict(text_embeddings=embeddings_path, device=args.device, precision=args.precision)
    table_path = args.work_dir / f"table_{args.split}.txt"
    table_output, inputs = Output(table_path, signature=TABLE_SIGNATURE), [labels_path]
    runs = [
        (
            load_test_config(f"{experiment.config}_{args.split}", None, options),
            args.downloads / experiment.checkpoint,
            args.work_dir / f"{experiment.directory}_{args.split}",
        )
        for experiment in experiments
    ]
    # A run takes hours, so the last one's inputs and outputs are checked before the first starts.
    validate_outputs("reproduce", [table_output], inputs)
    _validate_test_set(labels_path, frame_root, args.split)
    for cfg, checkpoint, work_dir in runs:
        validate_outputs("test", list_result_outputs(work_dir / "results", vote=True), inputs)
        init_model(cfg, checkpoint, **settings).embed(None)
    print(f"The inputs are complete for {', '.join(e.title for e in experiments)}.")
    if args.check:
        return
    scores = [run_test(*arguments, **settings) for arguments in runs]
    print(table := format_table(list(zip(experiments, scores, strict=True)), args.split))
    with (
        guard_outputs("reproduce", [table_output], inputs),
        replace_atomically(table_path) as temporary_path,
    ):
        temporary_path.write_text(table + "\n", encoding="utf-8")


def _find_inputs(downloads: Path, tao: Path, split: str) -> tuple[list[Experiment], Path, Path]:
    """Return the experiments whose checkpoint exists, the label file, and the frame root."""
    experiments = [e for e in EXPERIMENTS if (downloads / e.checkpoint).is_file()]
    names, directories = SPLITS[split].label_files, (downloads, tao / "annotations", tao)
    labels_path = _find_existing(directory / name for name in names for directory in directories)
    split_directory = _find_existing([tao / "frames" / split, tao / split])
    checkpoints = " or ".join(dict.fromkeys(e.checkpoint for e in EXPERIMENTS))
    requirements = {
        f"{checkpoints} in {downloads}": experiments,
        f"{EMBEDDINGS_FILE} in {downloads}": (downloads / EMBEDDINGS_FILE).is_file(),
        f"{names[0]} in {tao / 'annotations'}": labels_path,
        f"the frames in {tao / 'frames' / split}": split_directory,
    }
    if missing := [description for description, value in requirements.items() if not value]:
        raise InputError(f"missing: {'; '.join(missing)} (docs/evaluation.md has the links)")
    assert labels_path and split_directory
    return experiments, labels_path, split_directory.parent


def _find_existing(paths: Iterable[Path]) -> Path | None:
    return next(filter(Path.exists, paths), None)


def _validate_test_set(labels_path: Path, frame_root: Path, split: str) -> None:
    from ovtr.datasets.videos.labeled_videos import LabelledVideos
    from ovtr.evaluation.statistics import get_scored_categories
    from ovtr.labels.lvis_ids import uses_lvis_v05

    labels = LabelledVideos(str(frame_root), str(labels_path.absolute())).labels  # finds each frame
    if uses_lvis_v05(labels.categories):
        raise InputError(f"{labels_path} has LVIS v0.5 ids: convert it with `ovtr prepare tao`")
    if {category.split for category in get_scored_categories(labels)} != {"base", "novel"}:
        raise InputError(f"{labels_path} must have boxes of both base and novel (rare) categories")
    if len(labels.videos) != SPLITS[split].video_count:
        logger.warning(
            "%s has %d videos and the paper's file %d, so the scores are not comparable",
            labels_path, len(labels.videos), SPLITS[split].video_count,
        )  # fmt: skip


def format_table(results: list[tuple[Experiment, dict[str, float]]], split: str) -> str:
    """Format each experiment's scores from `run_test` beside the paper's, with the notes below."""
    from ovtr.evaluation.text_report import align_columns

    rows = [[f"TAO {split}", *(key.replace("/", " ") for key in SCORE_KEYS)]]
    for experiment, scores in results:
        values = [round(scores[f"track/{key}"], 1) for key in SCORE_KEYS]
        rows.append([f"{experiment.title}, this run", *(f"{value:.1f}" for value in values)])
        if paper_values := experiment.paper_scores.get(split):
            differences = (a - b for a, b in zip(values, paper_values, strict=True))
            rows.append(["  the paper", *map(str, paper_values)])
            rows.append(["  difference", *(f"{difference:+.1f}" for difference in differences)])
    notes = [experiment.note for experiment, _ in results if experiment.note]
    return "\n".join([align_columns(rows), *notes])
