import numpy as np
import pytest
from label_files import score_files, write_json
from pycocotools import mask as coco

from ovtr.errors import InputError
from ovtr.labels.files import read_labels

META = "<meta><original_size><width>300</width><height>200</height></original_size></meta>"
CUBOID = 'xtl1="202" ytl1="60" xbl1="202" ybl1="130" xtr1="230" ytr1="60" xbr1="230" ybr1="130" \
xtl2="214" ytl2="50" xbl2="214" ybl2="120" xtr2="242" ytr2="50" xbr2="242" ybr2="120"'
JOINTS = '<points points="202,50"/><points points="242,130"/><points outside="1" points="0,0"/>'
# Each spans x = 202 to 242 and y = 50 to 130.
SHAPES = [
    '<box {} xtl="202" ytl="50" xbr="242" ybr="130"/>',
    '<box {} xtl="182" ytl="70" xbr="262" ybr="110" rotation="270.00"/>',
    '<ellipse {} cx="222" cy="90" rx="20" ry="40"/>',
    '<ellipse {} cx="222" cy="90" rx="40" ry="20" rotation="90"/>',
    '<polygon {} points="202,50;242,90;210,130"/>',
    '<polyline {} points="242,50;202,130"/>',
    '<points {} points="202,50;242,130"/>',
    '<mask {} left="202" top="50" width="40" height="80" rle="0, 45, 3150, 5"/>',
    f"<cuboid {{}} {CUBOID}/>",
    f"<skeleton {{}}>{JOINTS}</skeleton>",
]


def write_video_xml(directory, *shapes):
    frames = "".join(shape.format(f'frame="{2 * i}"') for i, shape in enumerate(shapes))
    track = f'<track id="7" label="cat">{frames}</track>'
    return write_json(directory / "annotations.xml", f"<annotations>{META}{track}</annotations>")


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_scored_by_its_axis_aligned_box(tmp_path, shape):
    results = write_json(
        tmp_path / "results.txt", "".join(f"{n},1,202,50,40,80\n" for n in (1, 2, 3))
    )
    labels = write_video_xml(tmp_path, shape, shape)
    assert read_labels(labels).ground_truth.xywh.tolist() == [[202, 50, 40, 80]] * 3
    assert score_files(labels, results)["all"]["TETA"] == 100


@pytest.mark.parametrize("shape", SHAPES)
def test_an_export_for_images_gives_the_same_boxes(tmp_path, shape):
    image = '<image name="a.png" width="300" height="200"><tag label="day"/>{}</image>'
    xml = image.format(shape.format('label="cat"'))
    image_path = write_json(tmp_path / "images/a.png", "")
    write_json(tmp_path / "annotations.xml", f"<annotations>{xml}</annotations>")
    labels = read_labels(tmp_path)
    assert labels.ground_truth.xywh.tolist() == [[202, 50, 40, 80]]
    assert labels.is_still_image and labels.images[0].file_name == str(image_path)


@pytest.mark.parametrize("degrees", [17, 45, 130, 333])
def test_rotated_box_spans_its_corners(tmp_path, degrees):
    shape = f'<box {{}} xtl="80" ytl="90" xbr="120" ybr="110" rotation="{degrees}"/>'
    rotated = np.array([20 + 10j, 20 - 10j, -20 + 10j, -20 - 10j]) * np.exp(
        1j * np.radians(degrees)
    )
    extent = np.array([rotated.real.max(), rotated.imag.max()])
    [corners] = read_labels(write_video_xml(tmp_path, shape)).ground_truth.corners
    assert corners == pytest.approx([*(100 - extent), *(100 + extent)])


def test_a_painted_mask_is_read_row_by_row(tmp_path):
    ground_truth = read_labels(write_video_xml(tmp_path, SHAPES[7]), masks=True).ground_truth
    expected = np.zeros((200, 300))
    expected[50, 202:242] = expected[51, 202:207] = expected[129, 237:242] = 1
    assert (coco.decode(ground_truth.masks[0]) == expected).all()
    assert ground_truth.track_ids[ground_truth.tracks[0]] == 7


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ('<points {} points="5,5"/>', "<points> spans no area"),
        ('<polygon {} points="5,5;nan,7;9,9"/>', "NaN"),
        ('<mask {} left="0" top="0" width="4" height="4" rle="3, 2"/>', "mask does not fit"),
    ],
)
def test_invalid_shape_is_rejected_with_its_location(tmp_path, shape, cause):
    with pytest.raises(InputError, match=f"track 7, frame 0 cannot be used: .*{cause}"):
        read_labels(write_video_xml(tmp_path, shape))
