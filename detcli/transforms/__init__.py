"""From an image to the network's input: geometry, preprocessing and augmentation."""
