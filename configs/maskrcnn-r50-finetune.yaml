# The best accuracy, on a GPU: fine-tunes torchvision's v2 Mask R-CNN from its COCO weights.
# There is no model section: the initial model supplies it, and --set model.KEY=... changes it.
data:
  path: null  # or pass --data

augment:
  flip: auto  # 0.5, unless a mirror would change a class
  multi_scale: [0.65, 1]
  multi_scale_every: 1
  saturation: 1.2
  exposure: 1.2

train:
  init: maskrcnn-r50-coco  # downloaded once
  epochs: 30
  batch_size: 4
  accumulate: 1  # raise it if memory runs out
  freeze: [backbone.stem, backbone.stages.0, "*.norm"]  # four images are too few for batch norm
  optimizer: adamw
  learning_rate: 0.0002
  backbone_rate: 0.5
  weight_decay: 0.05
  warmup: 0.05
  schedule: cosine
  ema: 0.998

predict:
  score: auto  # the threshold with the best F1 in validation
  nms_iou: 0.5
  max_detections: auto
