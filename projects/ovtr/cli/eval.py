"""`ovtr eval`: score any tracker's result files."""

import argparse
from pathlib import Path
from typing import Any

ANALYSIS_OPTIONS = ("report", "compare", "breakdown", "masks", "names", "novel")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "labels", type=Path,
        help="ground truth: TAO JSON, CVAT XML, MOTChallenge or KITTI text, or their directory",
    )  # fmt: skip
    add(
        "results", type=Path,
        help="a track file of `ovtr track`, TAO JSON, MOTChallenge or KITTI text, or a directory "
        "with one file per video",
    )  # fmt: skip
    add("--json", type=Path, metavar="FILE", help="write all scores: by class, video, source, size")
    add(
        "--metrics", nargs="+", type=str.upper, choices=["TETA", "HOTA", "AP"], default=["TETA"],
        help="TETA includes mgReA and TRETA, HOTA includes CLEAR and IDF1, and AP is LVIS box AP "
        "(default: TETA)",
    )  # fmt: skip
    add("--vote", action="store_true", help="first assign each track its most frequent category")
    add("--max-boxes", type=int, metavar="N", help="score only each image's N top-scoring boxes")
    add("--parents", metavar="FILE", help="JSON with mgReA's parent categories (default: WordNet)")
    add(
        "--text-encoder", metavar="NAME",
        help="score a name that is no category or synonym as the most similar category: open_clip "
        "(OpenAI's CLIP), open_clip:MODEL:WEIGHTS, a Hugging Face model or its directory, or none "
        "(default: open_clip for generated names, which come with other_names; otherwise none)",
    )  # fmt: skip
    add_analysis_arguments(parser)
    add("--frames", metavar="DIR", help="videos or frames for --report (default: by the labels)")


def add_analysis_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `ovtr eval` shares with `ovtr test`."""
    add = parser.add_argument
    add("--report", metavar="FILE.html", help="write an HTML report of the errors")
    add("--compare", metavar="RESULTS", help="print differences to a baseline, with 95%% intervals")
    add("--breakdown", action="store_true", help="also print sources, sizes and the worst videos")
    add("--masks", action="store_true", help="use mask IoU instead of box IoU")
    add(
        "--names", choices=["first", "both", "joined"],
        help="of two generated names, score the first (default), let mgReA accept either, or "
        "match both as one text",
    )  # fmt: skip
    add("--novel", metavar="FILE", help="novel categories, one per line (default: LVIS's rare)")


def get_analysis_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the shared options that were passed, as arguments of `TrackingMetric`."""
    return {name: getattr(args, name) for name in ANALYSIS_OPTIONS if getattr(args, name)}


def run(args: argparse.Namespace) -> None:
    from ovtr.evaluation.analysis import SCORES_SIGNATURE, Analysis
    from ovtr.evaluation.scoring import Scorer
    from ovtr.evaluation.text_report import format_scores
    from ovtr.files import write_json
    from ovtr.labels.files import read_labels, read_results
    from ovtr.outputs import Output, guard_outputs

    scorer = Scorer(
        metrics=args.metrics,
        vote=args.vote,
        max_boxes=args.max_boxes,
        parents=args.parents,
        text_encoder=build_text_encoder_config(args.text_encoder or "open_clip"),
        embed_all_names=args.text_encoder is not None,
        names=args.names or "first",
        novel=args.novel,
        masks=args.masks,
        hota_by_size=bool(args.breakdown or args.report),
    )
    labels = read_labels(args.labels, args.masks)
    analysis = Analysis(scorer, labels, args.report, args.compare, args.frames)
    outputs = [
        args.json and Output(args.json, signature=SCORES_SIGNATURE),
        args.report and Path(args.report),
    ]
    inputs = [args.labels, labels.path, args.results, args.compare, *scorer.input_paths]
    with guard_outputs("eval", outputs, inputs):
        pred = read_results(args.results, labels, args.masks)
        evaluation = scorer.evaluate_predictions(labels, pred)
        scores = analysis.summarize_evaluation(evaluation, str(args.results), scorer)
        print(format_scores(scores, args.breakdown))
        if args.json:
            write_json(scores, args.json, indent=1)


def build_text_encoder_config(name: str) -> dict[str, Any] | None:
    """Translate a value of `--text-encoder` into the config of a registered encoder."""
    library, *model = name.split(":", 2)
    if library == "open_clip":
        return dict(zip(("name", "pretrained"), model, strict=False), type="OpenClipTextEncoder")
    return None if name == "none" else dict(type="HubTextEncoder", name=name)
