# For `ovtr prepare embeddings`: the paper's CLIP ViT-B/32, through open_clip.
_clip = dict(name="ViT-B-32-quickgelu", pretrained="openai")

text_encoder = dict(
    type="OpenClipTextEncoder",
    templates=[
        "a photo of a {}.",
        "a photo of a small {}.",
        "a photo of a large {}.",
        "a cropped photo of a {}.",
        "a blurry photo of a {}.",
        "there is a {} in the scene.",
    ],
    **_clip,
)
image_encoder = dict(type="OpenClipImageEncoder", **_clip)
