"""Loads labeled image datasets from CSV, VOC, COCO and NUS-WIDE layouts."""
