"""YOLOv2 (Redmon and Farhadi, 2017)."""
