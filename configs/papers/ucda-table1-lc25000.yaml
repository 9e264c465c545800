# UCDA, Table 1: from NCT-CRC-HE-100K to the lung images of LC25000, with 1% of the labels.
# The other rows: --set deal.share=0.1 and --set deal.share=0.5
# LC25000's images are rotated copies of fewer originals, and the download does not say of which.
# So copies of one original fall on both sides of the split, which flatters every score.
name: ucda-table1-lc25000
method: ucda
model: {backbone: resnet50.tv_in1k, size: 512, mpp: 0.5}
rounds: 10
training:
  depth: all
  epochs: 10  # a round; 100 in all
  batch_size: 32
  learning_rate: 0.001
  backbone_learning_rate: 0.001
  weight_decay: 0.0001
source:
  data: ../../datasets/NCT-CRC-HE-100K
deal:
  data: ../../datasets/lung_colon_image_set/lung_image_sets
  sites: 1
  share: 0.01
