# OVTR on KITTI, without training on it. The paper states no thresholds for this.
_base_ = ["../ovtr_r50_lvis.py", "../_base_/datasets/kitti.py"]
