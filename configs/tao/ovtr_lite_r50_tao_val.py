# OVTR-Lite has one set of thresholds for all of TAO.
_base_ = ["../ovtr_lite_r50_lvis.py", "../_base_/datasets/tao_val.py"]
