"""Where the classes that older pickles name have gone. A pickled Pack or dataset keeps opening through these."""

import sys
from types import ModuleType, SimpleNamespace

from packfmt.reading import array_files
from packfmt.reading.stored import StoredPack
from packfmt.transforms import clips, crops

_store = ModuleType("packfmt.format.store")
vars(_store)["Store"] = SimpleNamespace(at=StoredPack.at)

MOVED = {
    "packfmt.format.bare": array_files,
    "packfmt.format.store": _store,
    "packfmt.media.clips": clips,
    "packfmt.media.crops": crops,
}
sys.modules.update(MOVED)
