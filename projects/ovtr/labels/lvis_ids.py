"""Converts TAO's labels from the category ids of LVIS v0.5 to those of v1, which papers use."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ovtr.errors import InputError
from ovtr.labels.builder import Json
from ovtr.labels.tables import Category

CATEGORY_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")


def apply_lvis_v1_name(category: Category) -> Category:
    """Rename LVIS v0.5's "baby" to "person". No other category was renamed in v1."""
    is_person = category.name == "baby" and category.synset == "person.n.01"
    return replace(category, name="person") if is_person else category


def uses_lvis_v05(categories: Sequence[Category]) -> bool:
    """Whether these are the categories of TAO's own files."""
    return any(apply_lvis_v1_name(category) is not category for category in categories)


def to_lvis_v1(content: Json, categories: Sequence[Json]) -> Json:
    """Convert a TAO file to v1's `categories` by synset: v0.5's `baby` is v1's `person`.

    Boxes of a category that v1 lacks are dropped, and their images stay.
    """
    new_ids = _map_to_new_ids(content["categories"], categories)
    # TAO merges ids in annotations and tracks only: a negative alias says nothing of its target.
    unmerged_ids = {
        old: new for new, old in _map_to_old_ids(content["categories"], categories).items()
    }
    annotations = _map_category_ids(content.get("annotations") or [], new_ids)
    for annotation in annotations:
        annotation["instance_id"] = annotation["track_id"]
    labeled_ids = {annotation["category_id"] for annotation in annotations}
    videos = {video["id"]: dict(video) for video in content["videos"]}
    for video in videos.values():
        for key in CATEGORY_LISTS:
            video[key] = sorted(
                {unmerged_ids.get(id_) for id_ in video.get(key) or []} & labeled_ids
            )
    return dict(
        content,
        categories=list(categories),
        videos=list(videos.values()),
        images=_add_frame_fields(content["images"], videos),
        tracks=_map_category_ids(content.get("tracks") or [], new_ids),
        annotations=annotations,
        tao_category_ids=_map_to_old_ids(content["categories"], categories),
    )


def _map_to_old_ids(old: Sequence[Json], new: Sequence[Json]) -> dict[int, int]:
    """Return the old id with the same synset, for each new id."""
    by_synset = {category.get("synset"): category["id"] for category in old}
    return {c["id"]: by_synset[c["synset"]] for c in new if c["synset"] in by_synset}


def _map_to_new_ids(old: Sequence[Json], new: Sequence[Json]) -> dict[int, int]:
    ids = {old_id: new_id for new_id, old_id in _map_to_old_ids(old, new).items()}
    if not ids:
        raise InputError("the two category lists have no synset in common: is the second LVIS v1?")
    merged = {alias["id"]: c["id"] for c in old for alias in c.get("merged") or []}
    targets = {id_: merged.get(id_, id_) for id_ in [*ids, *merged]}
    return {id_: ids[target] for id_, target in targets.items() if target in ids}


def _map_category_ids(records: Sequence[Json], new_ids: Mapping[int, int]) -> list[Json]:
    mapped_records = (record for record in records if record["category_id"] in new_ids)
    return [dict(record, category_id=new_ids[record["category_id"]]) for record in mapped_records]


def _add_frame_fields(images: Sequence[Json], videos: Mapping[int, Json]) -> list[Json]:
    """Add what MMTracking's loaders and LVIS's evaluator read from an image."""
    frames: dict[int, list[Json]] = {id_: [] for id_ in videos}
    for image in sorted(images, key=lambda image: image["frame_index"]):
        video_images, video = frames[image["video_id"]], videos[image["video_id"]]
        video_images.append(
            dict(image, frame_id=len(video_images), **{key: video[key] for key in CATEGORY_LISTS})
        )
    return [image for video_images in frames.values() for image in video_images]
