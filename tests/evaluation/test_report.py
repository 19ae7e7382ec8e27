import io
import json

import numpy as np
import pytest
import squares
from browser import open_page
from label_files import CASES, build_perfect_tracks, write_json
from PIL import Image

from ovtr.cli.main import main
from ovtr.evaluation.error_analysis import BoxErrors
from ovtr.evaluation.scoring import Scorer
from ovtr.labels.files import read_labels, read_results

HTML_NAME = '</td></text><script>throw 1</script><img src="x" onerror="throw 2">{{ 7 * 7 }}'


def test_listed_switches_equal_idsw():
    labels = read_labels(CASES / "19_random_medium/gt.json")
    pred = read_results(CASES / "19_random_medium/pred.json", labels)
    evaluation = Scorer(["HOTA"]).evaluate_predictions(labels, pred)
    errors = BoxErrors(evaluation, switches_by_class=True)
    names = [errors.get_gt_name(switch.gt_row) for switch in errors.switches]
    expected = {
        name: content["IDSW"] for name, content in evaluation.compute_scores()["per_class"].items()
    }
    assert names and {name: names.count(name) for name in expected} == expected


@pytest.fixture
def files(tmp_path):
    """In `clip`, a dog changes its id at frame 5, and a cat is misclassified three times."""
    categories = [dict(id=1, name="dog"), dict(id=2, name="cat"), dict(id=3, name=HTML_NAME)]
    gt, results = build_perfect_tracks(categories, [(1, [1] * 8), (2, [3, 3, 3, 1, 2])])
    for record in results[:8]:
        record["track_id"] = 41 if record["image_id"] < 5 else "new"
    gt["videos"].append(dict(id=2, name=HTML_NAME))
    gt["images"].append(dict(id=9, video_id=2, frame_index=0))
    gt["annotations"].append(dict(image_id=9, track_id=7, category_id=1, bbox=[0, 0, 9, 9]))
    squares.write_clip(
        tmp_path / "clip.mp4", [np.full((96, 160, 3), 30 * i, np.uint8) for i in range(8)]
    )
    return [
        str(write_json(tmp_path / f"{i}.json", content)) for i, content in enumerate((gt, results))
    ]


def read_table(page, section):
    return [
        row.locator("td").all_text_contents() for row in page.locator(f"{section} tbody tr").all()
    ]


def test_report_renders_in_a_browser(tmp_path, files, caplog):
    report = tmp_path / "out" / "report.html"
    assert main(["eval", *files, "--report", str(report), "--compare", files[1]]) == 0
    assert "the report omits frames" in caplog.text  # of the second video
    with open_page(report.as_uri()) as page:
        assert read_table(page, "#switches") == [["clip", "5", "dog", "0", "41", "new", "4"]]
        assert read_table(page, "#confusions") == [
            ["cat", HTML_NAME, "3", "60.00"],
            ["cat", "dog", "1", "20.00"],
        ]
        assert read_table(page, "#comparison")[0][3:] == ["+0.00", "+0.00 to +0.00", "unknown"]
        assert [row[:2] for row in read_table(page, "#videos")] == [
            [HTML_NAME, "1"],
            ["clip", "13"],
        ]
        for expected in (["0", "1", "13"], ["13", "1", "0"]):
            page.click("#sizes th:has-text('boxes')")
            assert [row[1] for row in read_table(page, "#sizes")] == expected
        assert page.locator("img, script").count() == 1

        worst, switch = page.locator("figure").all()
        assert worst.locator(".misclassified text").text_content().startswith("1 </td></text>")
        assert "frame 5: object 0 switches from id 41 to new" in switch.inner_text()
        for panel in switch.locator("div svg").all():  # each shows frame 5
            assert np.median(Image.open(io.BytesIO(panel.screenshot()))) == pytest.approx(
                150, abs=4
            )


def test_report_requires_an_html_suffix(files, capsys):
    assert main(["eval", *files, "--report", files[1]]) == 1
    assert "must be an .html file" in capsys.readouterr().err


def test_the_breakdown_is_printed_on_request(tmp_path, files, capsys):
    output_path = tmp_path / "scores.json"
    assert (
        main(["eval", *files, "--breakdown", "--metrics", "HOTA", "--json", str(output_path)]) == 0
    )
    sizes, videos = capsys.readouterr().out.split("\n\n")[-2:]
    assert [line.split()[0] for line in sizes.splitlines()] == ["size", "small", "medium"]
    assert videos.splitlines()[2].startswith("clip")
    assert json.loads(output_path.read_text())["per_size"]["medium"]["IDSW"] == 1
