# TADA, Table 2: from tumour and stroma (CRC-TP) to Kather's eight tissues.
# The 5-shot columns: --set deal.shots=5
name: tada-table2-kather
method: tada
model: {backbone: resnet101.tv_in1k, size: 150, mpp: 0.5}
training:
  depth: all
  epochs: 1  # a round; the paper gives no length
  batch_size: 4
  learning_rate: 0.0001
  backbone_learning_rate: 0.0001
source:
  data: ../../datasets/CRC-TP  # the folder that holds the class folders
  where: {label: [Tumor, Stroma]}
deal:
  data: ../../datasets/Kather_texture_2016_image_tiles_5000
  synonyms: {Tumor: 01_TUMOR, Stroma: 02_STROMA}
  sites: 1
  shots: 10
  labelled: new
