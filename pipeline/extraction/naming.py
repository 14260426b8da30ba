"""Which stored clip a source is, if any. Two sources with one name never share a clip."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from f2f.core.errors import DamagedError
from f2f.pipeline.sources.source import Source
from f2f.storage.catalog import Catalog
from f2f.storage.records import Clip


class Names:
    """The second source of a name is stored as `NAME~2`, and so on. Case is ignored, as some disks ignore it."""

    def __init__(self, catalog: Catalog | None, sources: Sequence[Source]) -> None:
        self._catalog, self._by_folder = catalog, cache(self._named_after)
        self._taken: set[str] = set()
        self._stored: dict[str, list[Clip]] = defaultdict(list)
        wanted = {source.name.casefold() for source in sources}
        for name in catalog.clips if catalog else ():
            for base in {name.casefold(), name.casefold().rpartition("~")[0]} & wanted:
                assert catalog
                try:
                    self._stored[base].append(catalog.record(name))
                except DamagedError:
                    continue  # the name is free again, and its clip is extracted anew
                self._taken.add(name.casefold())
        self._reserved = wanted
        self._claimed: set[str] = set()

    def by_place(self, source: Source) -> Clip | None:
        return self._claim(source, "place", source.place)

    def by_content(self, source: Source, content: str) -> Clip | None:
        """For a source that was moved. Ask only once every source has had its turn at `by_place`."""
        return self._claim(source, "content", content)

    def misnamed(self, source: Source) -> Clip | None:
        """A sequence that format 1 stored under the name of its frames' folder, such as `img1`."""
        if source.path.name != source.name.rpartition("/")[2] and source.path.is_dir():
            return self._by_folder(source.path.name).get(source.place)
        return None

    def _named_after(self, folder: str) -> dict[str, Clip]:
        """By their sources' places, the clips whose names end in that of a folder."""
        found = {}
        for name in self._catalog.clips if self._catalog else ():
            if self._catalog and name.rpartition("/")[2].partition("~")[0] == folder:
                with suppress(DamagedError):
                    found[self._catalog.record(name).source.place] = self._catalog.record(name)
        return found

    def new(self, source: Source) -> str:
        name, number = source.name, 1
        while name.casefold() in self._taken or (number > 1 and name.casefold() in self._reserved):
            number += 1
            name = f"{source.name}~{number}"
        self._taken.add(name.casefold())
        return name

    def _claim(self, source: Source, field: str, value: str) -> Clip | None:
        for clip in self._stored[source.name.casefold()]:
            if getattr(clip.source, field) == value and clip.name not in self._claimed:
                self._claimed.add(clip.name)
                return clip
        return None
