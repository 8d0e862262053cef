"""Which job runs next, and where. An image takes minutes to pull, so a job goes where its image is."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import islice

# How far down the queue a job may be and still go first.
LOOK_AHEAD = 2000


class Placement:
    """Nodes are known by their ids. The caller holds a lock."""

    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self._running: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._images: defaultdict[str, set[str]] = defaultdict(set)
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        self._busy: Counter[str] = Counter()

    def stock(self, node: str, images: Iterable[str]) -> None:
        """What a node's engine lists. Images that its jobs are still pulling count too."""
        now = {*map(_short, images), *+self._running[node]}
        for image in self._images[node] - now:
            self._holders[image].discard(node)
        for image in now - self._images[node]:
            self._holders[image].add(node)
        self._images[node] = now

    def forget(self, node: str) -> None:
        self.slots.pop(node, None)
        self._running.pop(node, None)
        del self._busy[node]
        self.stock(node, ())

    def pick(self, images: Iterable[str]) -> int | None:
        """Of the waiting jobs' images, the first that a free node holds, else the first that no node does.

        Failing both, the very first: a second pull is better than an idle node. None if no node is free.
        """
        if not (free := self._free()):
            return None
        unclaimed = None
        for index, image in enumerate(islice(images, LOOK_AHEAD)):
            if holders := self._holders.get(_short(image)):
                if not holders.isdisjoint(free):
                    return index
            elif unclaimed is None:
                unclaimed = index
        return unclaimed or 0

    def place(self, image: str) -> str | None:
        """Takes a slot on the least loaded free node, among those that hold the image if any does."""
        if not (free := self._free()):
            return None
        holders = self._holders[image := _short(image)]
        node = min(holders & free or free, key=lambda each: (self._busy[each] / self.slots[each], each))
        holders.add(node)
        self._images[node].add(image)
        self._running[node][image] += 1
        self._busy[node] += 1
        return node

    def release(self, node: str, image: str) -> None:
        self._running[node][_short(image)] -= 1
        self._busy[node] -= 1

    def _free(self) -> set[str]:
        return {node for node, slots in self.slots.items() if self._busy[node] < slots}


@cache
def _short(image: str) -> str:
    """The name as Docker lists it."""
    name, at, digest = image.partition("@")
    name = name.removeprefix("index.").removeprefix("docker.io/") if "docker.io/" in name else name
    folder, slash, last = name.removeprefix("library/").rpartition("/")
    repository, _, tag = last.partition(":")
    return f"{folder}{slash}{repository}" + (f"@{digest}" if at else f":{tag or 'latest'}")
