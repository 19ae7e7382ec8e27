"""`TrackingMetric`: the scores of `ovtr eval`, as a metric for mmengine's Runner."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import mmengine
import msgspec
import torch
from mmdet.registry import METRICS
from mmengine import dist
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from ovtr.datasets.images.image_clips import list_trained_classes
from ovtr.errors import InputError
from ovtr.evaluation.analysis import SCORES_SIGNATURE, Analysis
from ovtr.evaluation.names import match_names
from ovtr.evaluation.scoring import Scorer
from ovtr.evaluation.splits import find_untrained_categories
from ovtr.evaluation.submission import get_server_ids, get_tao_split, write_submission
from ovtr.evaluation.summary import SPLITS
from ovtr.evaluation.text_report import format_scores
from ovtr.files import replace_atomically, write_json
from ovtr.labels.files import TEXT_FORMATS, read_labels, write_text_results
from ovtr.labels.records import MaskRecord, Record, Tabulator, to_records
from ovtr.labels.tables import Boxes, Labels
from ovtr.labels.video_names import build_output_names
from ovtr.outputs import Output, guard_outputs, validate_outputs

# The default process group times out after 30 minutes, and one rank may have far longer videos.
GATHER_TIMEOUT = timedelta(days=30)
DUMP_SUFFIXES = (".json", ".pkl", ".pickle")


@METRICS.register_module()
class TrackingMetric(BaseMetric):
    """Writes the results to `outfile_prefix`.json in TAO's format, and scores them.

    The scores have keys such as `track/HOTA` and `track/novel/TETA`, for `save_best`.

    Args:
        format_only: Do not score. On TAO, also write the archive for its test server.
        text_format: mot or kitti, to also write text files into the directory `outfile_prefix`.
        dump: An additional .json or .pkl file for the records.
        report: An HTML file for the error analysis.
        compare: A baseline's results, to compare with.
        breakdown: Also log the scores of the sources, the sizes and the worst videos.
        trained_on: Arguments of `list_trained_classes`. All other categories count as novel.
        skip_two_frame_videos: Discard the results of videos with exactly two labeled frames,
            which the OVTR authors' loader skips. Their labels count as missed.
        scoring: Fields of `Scorer`.
    """

    default_prefix = "track"

    def __init__(
        self,
        metric: str | Sequence[str] = "TETA",  # mmengine reserves the key `metrics`
        outfile_prefix: str = "work_dirs/results",
        format_only: bool = False,
        text_format: str | None = None,
        dump: str | None = None,
        report: str | None = None,
        compare: str | None = None,
        breakdown: bool = False,
        trained_on: Mapping[str, Any] | None = None,
        skip_two_frame_videos: bool = False,
        prefix: str | None = None,
        **scoring: Any,
    ) -> None:
        super().__init__(prefix=prefix)
        if text_format not in (None, *TEXT_FORMATS):
            expected = " or ".join(TEXT_FORMATS)
            raise InputError(f"text_format={text_format} is invalid; expected {expected}")
        if dump is not None and Path(dump).suffix not in DUMP_SUFFIXES:
            raise InputError(f"--out {dump} must be a .json or .pkl file")
        if format_only and (report or compare):
            raise InputError("--report and --compare require scores: omit --format-only")
        self.outfile_prefix, self.format_only = outfile_prefix, format_only
        self.text_format, self.dump = text_format, dump
        self.report, self.compare, self.breakdown = report, compare, breakdown
        self.trained_on, self.skip_two_frame_videos = trained_on, skip_two_frame_videos
        scoring.setdefault("hota_by_size", bool(report or breakdown))
        self.scorer = Scorer([metric] if isinstance(metric, str) else metric, **scoring)
        self._group = None
        if dist.is_distributed():
            self._group = torch.distributed.new_group(backend="gloo", timeout=GATHER_TIMEOUT)

    @property
    def dataset_meta(self) -> dict[str, Any] | None:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict[str, Any]) -> None:
        """Validate the settings and the output paths, before any video is tracked."""
        self._dataset_meta = meta
        self.labels: Labels = meta["labels"]
        if not self.format_only:
            self._prepare_scoring(meta.get("frame_root"))
        validate_outputs("test", self._list_outputs(), self._list_inputs())

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Store each sample's `video` index and its `records`, which are JSON lines."""
        self.results += [(sample["video"], sample["records"]) for sample in data_samples]

    def evaluate(self, size: int) -> dict[str, float]:
        """Replaces mmengine's gathering, which requires equally many results on every rank."""
        rank_results = dist.gather_object(list(self.results), group=self._group)
        self.results.clear()
        metrics: list[dict[str, float]] = [{}]
        if rank_results is not None:
            # The dict removes the videos that a sampler repeated.
            videos = dict(result for results in rank_results for result in results)
            scores = self.compute_metrics(sorted(videos.items()))
            metrics = [{f"{self.prefix}/{name}": value for name, value in scores.items()}]
        dist.broadcast_object_list(metrics, group=self._group)
        return metrics[0]

    def compute_metrics(self, results: list[tuple[int, bytes]]) -> dict[str, float]:
        if self.skip_two_frame_videos:
            results = [result for result in results if len(self.labels.spans[result[0]]) != 2]
        decoder = msgspec.json.Decoder(MaskRecord if self.scorer.masks else Record)
        records = decoder.decode_lines(b"".join(lines for _, lines in results))
        scorer = self.scorer
        if any(record.category_id is None for record in records):  # the model generates names
            scorer = replace(scorer, embed_all_names=True)
        with guard_outputs("test", self._list_outputs(), self._list_inputs()):
            pred = self._write_results(records, scorer)
            if self.format_only:
                if get_tao_split(self.labels):
                    self._write_submission(pred)
                return {}
        # A second guard, so that the results have their manifests if scoring is killed.
        with guard_outputs("test", self._list_outputs(), self._list_inputs()):
            return self._score_results(pred, scorer)

    def _prepare_scoring(self, frame_root: Path | None) -> None:
        if self.scorer.masks:
            self.labels = read_labels(self.labels.path, masks=True)
        if self.trained_on is not None and self.scorer.novel is None:
            novel = find_untrained_categories(self.labels, list_trained_classes(**self.trained_on))
            self.scorer = replace(self.scorer, novel=novel)
        self.analysis = Analysis(self.scorer, self.labels, self.report, self.compare, frame_root)

    def _list_inputs(self) -> list[str | Path | None]:
        training_labels = (self.trained_on or {}).get("ann_file")
        return [self.labels.path, self.compare, training_labels, *self.scorer.input_paths]

    def _list_outputs(self) -> list[Output]:
        outputs = list_result_outputs(self.outfile_prefix, self.scorer.vote)
        outputs += [Output(Path(path)) for path in (self.dump, self.report) if path]
        if self.text_format:
            directory, names = Path(self.outfile_prefix), build_output_names(self.labels)
            outputs += [Output(directory / f"{name}.txt") for name in names]
        if self.format_only and get_tao_split(self.labels):
            outputs.append(Output(self._get_path(".submission.zip")))
        return outputs

    def _write_results(self, records: list[Record], scorer: Scorer) -> Boxes:
        """Write the result files. The returned table has category ids, if any step needs them."""
        results_path = self._get_path(".json")
        pred = Tabulator(records, self.labels, lambda row: f"result {row + 1}").build_table()
        write_json(records, self._get_path(".before_vote.json") if scorer.vote else results_path)
        if scorer.vote or self.text_format or not self.format_only:
            pred = scorer.assign_categories(self.labels, pred)
        if scorer.vote or self.text_format:
            tracks = self.labels.compute_track_indices(pred)  # the report shows the ids of the file
            pred = replace(pred, tracks=tracks, track_ids=range(len(pred)))
            write_json(records := to_records(self.labels, pred), results_path)
        if self.text_format:
            write_text_results(records, self.labels, Path(self.outfile_prefix), self.text_format)
        if self.dump:
            with replace_atomically(Path(self.dump)) as temporary_path:
                mmengine.dump(msgspec.to_builtins(records), temporary_path)
        print_log(f"{len(records):,} boxes are in {results_path}", "current")
        return pred

    def _score_results(self, pred: Boxes, scorer: Scorer) -> dict[str, float]:
        # `_write_results` has matched the names and applied the vote; the baseline needs both.
        evaluation = replace(scorer, vote=False, names="first").evaluate_predictions(
            self.labels, pred
        )
        scores = self.analysis.summarize_evaluation(
            evaluation, str(self._get_path(".json")), scorer
        )
        write_json(scores, scores_path := self._get_path(".scores.json"), indent=1)
        print_log(
            f"scores are in {scores_path}\n{format_scores(scores, self.breakdown)}", "current"
        )
        return {
            name if split == "all" else f"{split}/{name}": value
            for split in (SPLITS if scores["novel"] else SPLITS[:1])
            for name, value in (scores[split] or {}).items()
        }

    def _write_submission(self, pred: Boxes) -> None:
        if get_server_ids(self.labels) is None:
            message = f"{self.labels.path} lacks TAO's category ids, so no submission is written"
            print_log(message, "current", logging.WARNING)
            return
        pred = match_names(pred, self.labels.categories, self.scorer.text_encoder)
        print_log(write_submission(self.labels, pred, self._get_path(".submission.zip")), "current")

    def _get_path(self, suffix: str) -> Path:
        return Path(f"{self.outfile_prefix}{suffix}")


def list_result_outputs(outfile_prefix: str | Path, vote: bool) -> list[Output]:
    """Return the JSON files of results and scores that a `TrackingMetric` writes."""
    suffixes = (".json", ".before_vote.json") if vote else (".json",)
    scores = Output(Path(f"{outfile_prefix}.scores.json"), signature=SCORES_SIGNATURE)
    return [scores, *(Output(Path(f"{outfile_prefix}{suffix}")) for suffix in suffixes)]
