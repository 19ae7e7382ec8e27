"""Movements from one zone to the next."""

from collections import defaultdict
from collections.abc import Iterator

from ovtr.analytics.analysis import Analysis
from ovtr.analytics.events import Event


def find_movements(analysis: Analysis) -> Iterator[tuple[Event, Event]]:
    """Yield each visit with its predecessor, as (origin, destination), if their zones differ.

    The predecessor is the object's latest visit that both starts and ends earlier. So a zone that
    encloses others is neither origin nor destination of the movements within it.
    """
    visits_by_object = defaultdict(list)
    for events in analysis.events.values():
        for event in events:
            if event.type == "visit":
                visits_by_object[analysis.objects[event.id]].append(event)
    for visits in visits_by_object.values():
        visits.sort(key=lambda visit: (visit.end_frame, visit.start_frame))
        for index, destination in enumerate(visits):
            for origin in map(visits.__getitem__, reversed(range(index))):
                if (
                    origin.start_frame < destination.start_frame
                    and origin.end_frame < destination.end_frame
                ):
                    if origin.region != destination.region:
                        yield origin, destination
                    break
