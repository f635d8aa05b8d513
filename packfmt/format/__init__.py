"""The bytes of a pack, as spec.md defines them. Nothing here opens a file or decodes media."""
