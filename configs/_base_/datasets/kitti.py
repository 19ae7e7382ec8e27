# The paper's zero-shot protocol: the second half of each labeled KITTI sequence (after
# `ovtr prepare kitti --half`), and eleven prompts, of which car and person are scored.
_base_ = "videos.py"

videos = "data/kitti"
test_dataloader = dict(
    dataset=dict(
        ann_file="val_half.json",
        words=dict(pedestrian="person"),
        # The paper does not name its nine random classes. These are a random sample of LVIS.
        extra_words=[
            "beer bottle", "crawfish", "hamper", "ladybug", "pepper mill",
            "pop (soda)", "radar", "soap", "table",
        ],
    )
)  # fmt: skip
test_cfg = dict(only_words=True)
test_evaluator = dict(metric=["HOTA"], text_format="kitti")
