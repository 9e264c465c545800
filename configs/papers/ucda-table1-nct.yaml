# UCDA, Table 1: from PCam to NCT-CRC-HE-100K, with 1% of the labels.
# The other rows: --set deal.share=0.1 and --set deal.share=0.5
name: ucda-table1-nct
method: ucda
model: {backbone: resnet50.tv_in1k, size: 512}
rounds: 10
training:
  depth: all
  epochs: 10  # a round; 100 in all
  batch_size: 32
  learning_rate: 0.001
  backbone_learning_rate: 0.001
  weight_decay: 0.0001
source:
  data: ../../datasets/PCam/camelyonpatch_level_2_split_train_x.h5
deal:
  data: ../../datasets/NCT-CRC-HE-100K
  sites: 1
  share: 0.01
