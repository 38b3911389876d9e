"""What is needed to read each bundle's stored scores, kept after the bundle itself is gone."""

from bsiwatch.scoring.results import ModelMetadata
from bsiwatch_service.store import codec, keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import HashStore


class MetadataStore:
    """Each bundle's `ModelMetadata`, which never changes. `known` is this worker's copy."""

    def __init__(self, client: RedisClient) -> None:
        self._stored = HashStore(client, keys.MODEL_METADATA)
        self.known: dict[str, ModelMetadata] = {}

    async def register(self, metadata: ModelMetadata) -> None:
        await self._stored.put({metadata.model: codec.pack_metadata(metadata)})
        self.known[metadata.model] = metadata

    async def load(self, model: str) -> ModelMetadata:
        if model not in self.known:
            (packed,) = await self._stored.get(model)
            self.known[model] = codec.unpack_metadata(packed or b"")
        return self.known[model]
