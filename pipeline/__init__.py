"""Video to cache: decoding, detectors, the backbone, curation, extraction and the store."""
