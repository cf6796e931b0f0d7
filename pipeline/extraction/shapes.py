"""The sizes of what extraction stores, and the kinds of product that hold it."""

FEATURES, DETECTIONS, VIEWS = "features", "detections", "views"
WINDOWS, WINDOW_DETECTIONS = "windows", "window_detections"
INPUT_SIDE = 224
MAP_SHAPE = (7, 7, 768)
LAST_MAP_SHAPE = (14, 14, 384)
"""Video Swin's. Other backbones' maps have these sides and their own channels."""
