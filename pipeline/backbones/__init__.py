"""The frozen networks that turn frames into feature maps."""
