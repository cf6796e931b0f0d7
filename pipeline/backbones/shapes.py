"""The sizes of Video Swin's input and maps. Other backbones' maps are resized to these sides."""

INPUT_SIDE = 224
MAP_SHAPE = (7, 7, 768)
LAST_MAP_SHAPE = (14, 14, 384)
