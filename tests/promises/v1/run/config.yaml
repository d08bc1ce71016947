version: 1
model:
  family: maskrcnn
  input:
    size: [64, 64]
    resize: fit
    crop: null
    value_range: null
  convention: aligned
  backbone:
    type: resnet
    depth: 18
    width: 4
    stages: 3
    weights: null
    norm_eps: 1.0e-05
  pyramid:
    width: 8
    batch_norm: true
    finest_stride: 8
  rpn:
    anchor_sizes: [16.0, 28.0, 48.0, 64.0]
    anchor_ratios: [1.0]
    convs: 1
    positive_iou: 0.55
    negative_iou: 0.3
    samples: 64
    positive_share: 0.5
    nms_iou: 0.7
    train_pre_nms: 100
    train_proposals: 60
    pre_nms: 100
    proposals: 40
  box_head:
    convs: 0
    batch_norm: false
    hidden: [32]
    positive_iou: 0.5
    samples: 32
    positive_share: 0.5
    box_weight: 1.0
    per_class: true
    spare_logits: 0
  mask_head:
    enabled: true
    convs: 2
    width: 8
    batch_norm: true
    samples: 4
    per_class: true
  mask_iou:
    enabled: true
    convs: 1
    width: 2
    hidden: 8
data:
  path: data
  val_path: null
  images: null
  format: auto
  train_split: null
  val_split: null
  val_share: 0.15
  generate: null
  class_map: {}
  skip_empty_images: false
  skip_bad_images: false
  crowds: auto
  exif: upright
  rescale_labels: false
  coco_boxes: xywh
  voc_one_based: false
  max_pixels: 250000000
  cache_megabytes: 2000
augment:
  flip: 0.5
  flip_vertical: 0.0
  scale: [1.0, 1.0]
  stretch: 0.0
  shift: 0.0
  rotate: 0.0
  hue: 0.0
  saturation: 1.0
  exposure: 1.0
  mosaic: 0.0
  multi_scale: null
  multi_scale_every: 10
  ramp_epochs: 0
train:
  epochs: null
  steps: 500
  minutes: null
  seed: 0
  batch_size: 2
  accumulate: 1
  init: null
  freeze: []
  optimizer: muon
  learning_rate: 0.005
  backbone_rate: 1.0
  momentum: 0.9
  weight_decay: 0.01
  warmup: 0.05
  schedule: cosine
  drops: [0.667, 0.889]
  clip_norm: 10.0
  ema: 0.9
  precision: auto
  rare_class_weight: 0.0
  repeat_rare_below: 0.0
  validations: 1
  patience: null
  checkpoint_every: 500
  log_every: 100
  workers: auto
  tensorboard: false
predict:
  score: auto
  nms_iou: 0.45
  class_agnostic: false
  pre_nms_top_k: null
  max_detections: 100
  classes: []
  tile: null
  tile_overlap: null
