"""Running models over a video's frames, in batches."""
