"""Faster R-CNN and the 100DOH hand-object detector, on torchvision's ops."""
