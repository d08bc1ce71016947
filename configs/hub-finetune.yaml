# Boxes from few photos of everyday things: fine-tunes a COCO detector from the Hugging Face hub.
# There is no model section: the initial model supplies it, and --set model.KEY=... changes it.
data:
  path: null  # or pass --data

augment:
  flip: auto  # 0.5, unless a mirror would change a class
  scale: [0.75, 1.25]
  stretch: 0.15
  shift: 0.08
  saturation: 1.3
  exposure: 1.3

train:
  init: hf:facebook/detr-resnet-50  # or pass --init
  minutes: 5
  batch_size: auto  # 2 on a CPU, and up to 16 on a GPU
  freeze: ["*.backbone"]  # it knows most, and costs most
  optimizer: adamw
  learning_rate: 0.001  # of the class layers
  backbone_rate: 0.03  # the share of that for all other layers
  weight_decay: 0.0001
  warmup: 0.05
  schedule: cosine
  clip_norm: 0.1
  ema: 0.99

predict:
  score: auto  # the threshold with the best F1 in validation
  nms_iou: 0.7  # a short training leaves some objects found twice
  max_detections: auto
