"""Video Swin maps and detections for every sample."""
