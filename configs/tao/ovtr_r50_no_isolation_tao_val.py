# OVTR as the authors' ovtr_ovmot_eval_e15_val.sh runs it: the full model's checkpoint and
# thresholds, with the Lite config, which has no category isolation.
_base_ = "ovtr_r50_tao_val.py"

model = dict(decoder=dict(category_isolation=None))
