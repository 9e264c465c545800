# TADA, Table 6: retinopathy grades 0 to 2 (DDR) to grades 0 to 4 (APTOS 2019), both from Kaggle.
# The paper does not name the backbone; this one is ours.
name: tada-table6-fundus
method: tada
model: {backbone: resnet101.tv_in1k, size: 224, centred: false}
training:
  depth: all
  epochs: 1  # a round; the paper gives no length
  batch_size: 4
  learning_rate: 0.0001
  backbone_learning_rate: 0.0001
source:
  data: ../../datasets/DDR/DR_grading.csv
  images: ../../datasets/DDR/DR_grading
  columns: {path: id_code}
  where: {diagnosis: [0, 1, 2]}
deal:
  data: ../../datasets/APTOS2019/train.csv
  images: ../../datasets/APTOS2019/train_images
  columns: {path: id_code}
  copies: unlabel  # for photographs that are listed twice, with two grades
  sites: 1
  shots: 10
  labelled: new
