"""The kinds of product. Each is a folder at the top of the store."""

FEATURES, DETECTIONS, VIEWS = "features", "detections", "views"
WINDOWS, WINDOW_DETECTIONS = "windows", "window_detections"
CURATION = "curation"
