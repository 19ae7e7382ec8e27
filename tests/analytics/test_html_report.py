import base64
import io

import numpy as np
from browser import open_page
from PIL import Image
from walks import analyze_paths, make_path

from ovtr.analytics.html_report import MAX_ROW_COUNT, write_report
from ovtr.analytics.source_video import open_video

MARKUP = '</text><script>document.title="x"</script><img src=x> & $a$ 人'
ZONES = {
    MARKUP: [(0, 50), (50, 50), (50, 150)],
    "b": [(100, 50), (150, 50), (150, 150), (100, 150)],
}


def decode_image(locator):
    data = base64.b64decode(locator.get_attribute("href").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)))


def test_the_page_shows_the_results_with_names_as_text(tmp_path):
    path = make_path([*range(30, 130, 5), *[130] * 50])
    analysis = analyze_paths(
        path, lines={"gate": (75, 200, 75, 0)}, zones=ZONES, names=[MARKUP], frame_size=(320, 200)
    )
    (tmp_path / "frames").mkdir()
    Image.new("RGB", (320, 200), (0, 120, 0)).save(tmp_path / "frames/0.png")
    sources = [open_video(str(tmp_path / "frames")), None]
    write_report([analysis, analysis], tmp_path / "r.html", sources)

    with open_page((tmp_path / "r.html").as_uri()) as page:  # fails on any request to a host
        assert page.locator("script").count() == 0
        assert page.locator(".all-files td").all_inner_texts()[:5] == [
            "gate",
            "2",
            "0",
            "2",
            MARKUP,
        ]
        first, second = page.locator("section").all()
        assert first.locator(".totals td").all_inner_texts()[:5] == ["gate", MARKUP, "1", "0", "1"]
        assert first.locator(".matrix td").all_inner_texts() == [MARKUP, "", "1", "b", "0", ""]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [
            True, True
        ]  # fmt: skip
        assert abs(decode_image(first.locator("defs image"))[0, 0] - [0, 120, 0]).max() < 5
        assert second.locator("defs image").count() == 0
        heat_map = decode_image(first.get_by_label("Heat map").locator("image"))
        assert heat_map[100, 130, 1] > 200  # yellow where the object rests
        assert heat_map[20, 300, 3] == 0
        trajectories = decode_image(first.get_by_label("Trajectories").locator("image"))
        assert trajectories[400, 120:520, 3].all()


def test_long_tables_are_truncated(tmp_path):
    analysis = analyze_paths(make_path([60, 140] * MAX_ROW_COUNT), lines=["a=100,200,100,0"])
    write_report([analysis], tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert f"The first {MAX_ROW_COUNT} rows are shown" in page
    assert page.count("<tr>") < MAX_ROW_COUNT + 10
