"""PASCAL VOC annotations."""
