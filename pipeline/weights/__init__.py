"""Finding, downloading and opening model weights."""
