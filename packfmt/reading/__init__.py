"""Random access to packs, and looking inside them."""
