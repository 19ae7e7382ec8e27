# transformers' OWLv2, as it comes, in front of our association, which gets colours as embeddings.
_base_ = "../ovtrack_owlvit.py"

model = dict(
    detector=dict(
        _delete_=True,
        type="ZeroShotDetector",
        name="google/owlv2-base-patch16-ensemble",
        colour_embeddings=True,
    ),
)
inference = dict(rate=8)
