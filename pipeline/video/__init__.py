"""Reads exact frames from video files, and from folders and tars of images."""
