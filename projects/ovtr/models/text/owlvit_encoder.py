"""OWL-ViT's text embeddings for a vocabulary."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor

from ovtr.models.text.hub_encoder import HubTextEncoder
from ovtr.models.text.hyponyms import expand_names


@MODELS.register_module()
class OwlViTTextEncoder(HubTextEncoder):
    """Embeds each noun together with its WordNet hyponyms."""

    def embed_with_hyponyms(self, nouns: Sequence[str]) -> list[Tensor]:
        """Return for each noun the [P, D] embeddings of its phrases. Row 0 is the noun itself."""
        groups = expand_names(nouns)
        if not groups:
            return []
        embedded = self([phrase for group in groups for phrase in group])
        return list(embedded.split([len(group) for group in groups]))
