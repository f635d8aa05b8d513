"""What gives a batch its memory and its final form."""

from typing import Any

from packfmt.base.arrays import NDArray
from packfmt.codecs.protocol import Decoder
from packfmt.codecs.registry import codec_for
from packfmt.loading.batch.pool import Recycler
from packfmt.loading.batch.spec import Batch, BatchSpec


class Adapter:
    """For NumPy. It serves the threads, so it must not refer to its loader, or that would never be collected."""

    def __init__(self, spec: BatchSpec) -> None:
        self.spec = spec
        self.decoders: dict[str, Decoder] = {name: codec_for(field) for name, field in spec.decoded.items()}
        self.forget_spare_memory()

    def allocate(self, key: str, shape: tuple[int, ...], dtype: Any) -> Any:
        """The memory into which a value of a batch is rendered."""
        return self._recyclers[key].empty(shape, dtype)

    def forget_spare_memory(self) -> None:
        self._recyclers = {key: Recycler() for key, name in self.spec.field_of.items() if name in self.spec.media}

    def lookup_table(self, name: str) -> NDArray | None:
        """The table through which a field's pixels go as they are rendered; see RenderPlan."""
        return None

    def prepare_thread(self) -> None:
        """Runs first on each decode thread."""

    def start(self, batch: Batch) -> Batch:
        """Runs on the thread that finished the batch."""
        return batch

    def complete(self, batch: Batch) -> Batch:
        """Runs in the training loop."""
        return batch
