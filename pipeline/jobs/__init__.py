"""Planning what is left to do, and doing it a video at a time."""
