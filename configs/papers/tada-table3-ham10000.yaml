# TADA, Table 3: from benign or malignant on the face to seven diagnoses on the lower extremity.
# The 5-shot columns: --set deal.shots=5
name: tada-table3-ham10000
method: tada
model: {backbone: resnet101.tv_in1k, size: 160, centred: false}
training:
  depth: all
  epochs: 1  # a round; the paper gives no length
  batch_size: 4
  learning_rate: 0.0001
  backbone_learning_rate: 0.0001
taxonomy: &parts
  benign: [nv, bkl, df, vasc]
  malignant: [mel, bcc, akiec]
source:
  data: ../../datasets/HAM10000/HAM10000_metadata.csv
  where: {localization: face}
  synonyms: *parts  # the source knows only the two coarse classes
deal:
  data: ../../datasets/HAM10000/HAM10000_metadata.csv
  where: {localization: lower extremity}
  sites: 1
  shots: 10
  labelled: new
