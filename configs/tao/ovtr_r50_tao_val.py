# OVTR on TAO's validation set, with category isolation as the paper describes it, and the
# authors' thresholds for each source of videos.
_base_ = ["../ovtr_r50_lvis.py", "../_base_/datasets/tao_val.py"]

test_cfg = dict(
    per_source={
        source: {"tracker.birth_thr": score, "tracker.keep_thr": score, "tracker.iou_thr": iou}
        for source, score, iou in [
            ("ArgoVerse", 0.20, 0.40),
            ("AVA", 0.17, 0.45),
            ("BDD", 0.17, 0.50),
            ("Charades", 0.17, 0.45),
            ("HACS", 0.17, 0.45),
            ("LaSOT", 0.20, 0.45),
            ("YFCC100M", 0.20, 0.50),
        ]
    }
)
