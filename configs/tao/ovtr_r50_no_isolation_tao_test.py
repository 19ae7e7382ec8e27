# OVTR as the authors' ovtr_ovmot_eval_e15_test.sh runs it: the full model's checkpoint and
# thresholds, with the Lite config, which has no category isolation.
_base_ = "ovtr_r50_tao_test.py"

model = dict(decoder=dict(category_isolation=None))
