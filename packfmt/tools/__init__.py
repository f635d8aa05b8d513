"""The jobs that work on a finished pack: verify, repair, extract and preview."""
