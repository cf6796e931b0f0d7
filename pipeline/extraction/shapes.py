"""The sizes of what extraction stores, and the kinds of product that hold it."""

FEATURES, DETECTIONS = "features", "detections"
INPUT_SIDE = 224
MAP_SHAPE = (7, 7, 768)
LAST_MAP_SHAPE = (14, 14, 384)
