# TADA, Table 6: Office-Home, from art to photographs.
# The paper names neither the new classes nor the backbone. Ours are the last ten by the alphabet.
name: tada-table6-officehome
method: tada
model: {backbone: resnet101.tv_in1k, size: 224, centred: false}
training:
  depth: all
  epochs: 1  # a round; the paper gives no length
  batch_size: 4
  learning_rate: 0.0001
  backbone_learning_rate: 0.0001
source:
  data: ../../datasets/OfficeHome/Art
  ignore: [Soda, Speaker, Spoon, Table, Telephone, ToothBrush, Toys, Trash_Can, TV, Webcam]
deal:
  data: ../../datasets/OfficeHome/Real World
  sites: 1
  shots: 10
  labelled: new
