"""COCO's annotations, gathered by image in far less memory than their JSON takes."""

import math
from array import array
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from packfmt.fields import DeclaredSchema, InstanceMasks
from packfmt.fields.annotation import are_fractions
from packfmt.fields.instance_masks import Shapes
from packfmt.sources.media.items import BOX_LABEL, BOX_MASK, BOXES

_NO_BOX = [math.nan] * 4


class Category(NamedTuple):
    id: Any
    name: str
    points: list[str]


@dataclass(slots=True)
class _OfImage:
    count: int = 0
    rows: "array[float]" = field(default_factory=lambda: array("d"))
    """For each object: its category's place, whether it is a crowd, and its box."""
    keypoints: dict[int, "array[float]"] = field(default_factory=dict)
    masks: list[Shapes] = field(default_factory=list)
    captions: list[Any] = field(default_factory=list)
    problem: str | None = None


class Annotations:
    def __init__(self, categories: list[Category], *, keeps_masks: bool) -> None:
        self.categories, self._keeps_masks = categories, keeps_masks
        self._places = {str(one.id): at for at, one in enumerate(categories)}
        self._by_image: dict[Any, _OfImage] = defaultdict(_OfImage)
        self.members: set[str] = set()
        self.used: set[int] = set()
        self.points: dict[int, int] = {}
        """The most that an object of each category has. Categories count by their places, as in `used`."""

    def add(self, annotation: Mapping[str, Any]) -> None:
        """A panoptic annotation holds a list of objects."""
        image = self._by_image[str(id_of(annotation["image_id"]))]
        for one in annotation.get("segments_info", [annotation]):
            image.count += 1
            self.members.update(one)
            try:
                self._add_to(image, one)
            except (ValueError, TypeError, KeyError, OverflowError) as error:
                cause = f"lacks {error}" if isinstance(error, KeyError) else f"is not valid: {error}"
                which = f"its annotation {one['id']!r}" if "id" in one else "one of its annotations"
                image.problem = f"{which} {cause}"

    def of_other_images(self, ids: Container[Any]) -> dict[Any, int]:
        return {image_id: image.count for image_id, image in self._by_image.items() if image_id not in ids}

    def point_names(self) -> dict[str, list[str]]:
        """By the name of each category that has keypoints. A point may have an empty name."""
        return {
            self.categories[at].name: self.categories[at].points or [""] * count for at, count in self.points.items()
        }

    def _add_to(self, image: _OfImage, one: Mapping[str, Any]) -> None:
        if "caption" in one:
            image.captions.append(one["caption"])
            if "category_id" not in one:
                return
        category, box = self._places.get(str(id_of(one["category_id"]))), _NO_BOX
        if category is None:
            raise ValueError(f"no category has the id {one['category_id']!r}")
        self.used.add(category)
        if "bbox" in one:
            box = _numbers(one, "bbox")
            if len(box) != 4 or min(box[2:]) < 0:
                raise ValueError(f"its 'bbox' must be x, y, width and height, and is {one['bbox']!r:.60}")
        if one.get("keypoints"):
            points, names = _numbers(one, "keypoints"), self.categories[category].points
            if len(points) % 3 or len(names) not in (0, len(points) // 3):
                raise ValueError(
                    f"its 'keypoints' has {len(points)} numbers, and needs x, y and a visibility "
                    f"for each of {len(names) or 'its'} points"
                )
            image.keypoints[len(image.rows) // 6] = array("f", points)
            self.points[category] = max(self.points.get(category, 0), len(points) // 3, len(names))
        if self._keeps_masks:
            image.masks.append(InstanceMasks().validate([one["segmentation"]]))
        image.rows.extend((category, bool(int(one.get("iscrowd") or 0)), *box))

    def values_of(self, image_id: Any, fields: DeclaredSchema, numbers: Mapping[int, int]) -> dict[str, Any]:
        """Raises ValueError. It can be asked once for each image."""
        image = self._by_image.pop(str(image_id), _OfImage())
        if image.problem:
            raise ValueError(image.problem)
        rows = np.array(image.rows).reshape(-1, 6)
        labels = [numbers[place] for place in rows[:, 0].astype(int).tolist()] if numbers else []
        if BOXES in fields and np.isnan(rows).any():
            raise ValueError("one of its annotations lacks 'bbox'")
        if BOXES in fields and are_fractions(rows[:, 2:]):
            raise ValueError("its boxes are fractions, and COCO's are in pixels; multiply them by the image's sides")
        if "label" in fields and len(set(labels)) > 1:
            raise ValueError("its annotations give it a second class, and have no 'bbox'")
        keypoints = np.zeros((len(rows), 3 * max(self.points.values(), default=0)), np.float32)  # invisible by default
        for at, points in image.keypoints.items():
            keypoints[at, : len(points)] = points
        sizes = {one.size for one in image.masks} - {None}
        if len(sizes) > 1:
            raise ValueError("its masks differ in size")
        values = {
            BOXES: np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:]]).astype(np.float32),
            BOX_LABEL: np.array(labels, np.int64),
            "box_crowd": rows[:, 1] > 0,
            BOX_MASK: Shapes(tuple(mask for one in image.masks for mask in one.masks), next(iter(sizes), None)),
            "keypoints": keypoints.reshape(len(rows), keypoints.shape[1] // 3, 3),
            "label": next(iter(labels), None),
            "captions": image.captions,
        }
        return {name: values[name] for name in fields}


def id_of(value: Any) -> Any:
    """Tools write 7 also as 7.0. Ids are matched as texts, since some write "7" in one list only."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _numbers(annotation: Mapping[str, Any], member: str) -> list[float]:
    try:
        numbers = list(map(float, annotation[member]))
        if all(map(math.isfinite, numbers)) and isinstance(annotation[member], list):
            return numbers
    except (ValueError, TypeError):
        pass
    raise ValueError(f"its {member!r} must be a list of numbers, and is {annotation[member]!r:.60}")
