"""The optional outputs of `ovtr eval` and `ovtr test`: a comparison and an HTML report."""

from pathlib import Path

from ovtr.errors import InputError
from ovtr.evaluation.html_report import write_report
from ovtr.evaluation.scoring import Scorer
from ovtr.evaluation.summary import Evaluation, Scores
from ovtr.labels.files import read_results
from ovtr.labels.mot import get_sequence_directory
from ovtr.labels.tables import Labels

# The first bytes of a scores file, which no label or track file starts with.
SCORES_SIGNATURE = rb'\{\s*"all":\s*\{\s*"(TETA|MaskIoU|HOTA|AP)"'


class Analysis:
    """Validates and reads its inputs on construction, so that errors precede any tracking.

    Args:
        report_path: The HTML file to write.
        baseline_path: The results to compare with.
        frame_root: The directory of the videos or frames. The default is beside the labels.
    """

    def __init__(
        self,
        scorer: Scorer,
        labels: Labels,
        report_path: str | Path | None = None,
        baseline_path: str | Path | None = None,
        frame_root: str | Path | None = None,
    ) -> None:
        scorer.validate_settings(labels)
        if (report_path or baseline_path) and set(scorer.metrics) == {"AP"}:
            raise InputError("--report and --compare require TETA or HOTA among the metrics")
        if report_path and Path(report_path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report {report_path} must be an .html file")
        if frame_root and not Path(frame_root).is_dir():
            raise InputError(f"--frames {frame_root} is not a directory")
        self.labels, self.report_path, self.baseline_path = labels, report_path, baseline_path
        self.frame_root = Path(frame_root or _get_default_frame_root(labels))
        self.baseline = read_results(baseline_path, labels, scorer.masks) if baseline_path else None

    def summarize_evaluation(
        self, evaluation: Evaluation, results_name: str, baseline_scorer: Scorer
    ) -> Scores:
        """Return the scores, with `comparison` if there is a baseline, and write the report."""
        scores = evaluation.compute_scores()
        if self.baseline is not None:
            baseline = baseline_scorer.evaluate_predictions(self.labels, self.baseline)
            differences = evaluation.compare_with(baseline)
            scores["comparison"] = dict(baseline=str(self.baseline_path), **differences)
        if self.report_path:
            write_report(Path(self.report_path), evaluation, scores, results_name, self.frame_root)
        return scores


def _get_default_frame_root(labels: Labels) -> Path:
    """Return the directory that the labels' file names are relative to."""
    if labels.path.is_dir():
        return labels.path
    directory = get_sequence_directory(labels.path.absolute())
    tao_frames = directory.parent / "frames"  # TAO's layout
    return tao_frames if directory.name == "annotations" and tao_frames.is_dir() else directory
