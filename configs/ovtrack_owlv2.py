# The baseline on OWLv2. `name` takes any OWL-ViT or OWLv2 model on the hub, or a directory.
_base_ = ["ovtrack_owlvit.py"]

model = dict(detector=dict(backbone=dict(name="google/owlv2-base-patch16-ensemble")))
