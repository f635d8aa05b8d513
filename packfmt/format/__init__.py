"""The bytes of a pack, as spec.md defines them. Nothing here decodes media."""
