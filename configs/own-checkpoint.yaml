# Your own trained classifier, with its last two blocks tuned at the sites. Without `source`, the
# package has no Laplace factors or gradient subspaces; add it if you still have the images.
name: own-checkpoint
model:
  backbone: resnet50
  checkpoint: ../datasets/lesions.safetensors
  classes: [benign, malignant]
  size: 224
taxonomy:
  malignant: [melanoma, basal cell carcinoma]
training: {depth: 2, epochs: 1, batch_size: 32}
sites:
  - {name: north, data: ../datasets/north.csv}
  - {name: south, data: ../datasets/south.csv}
  - {name: west, data: ../datasets/west.csv}
