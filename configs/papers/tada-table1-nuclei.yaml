# TADA, Table 1: from PanNuke's breast tissue to Lizard's nuclei, with HoVer-Net on a ResNet-50.
# lizard.csv is your table of Lizard's DigestPath images: 20% with split "test", and among the
# others masks of 5 or 10 nuclei of each new class, with `complete` false. It wants a GPU.
# Unlike in the paper, the site trains the heads only, and never reads the source's images.
name: tada-table1-nuclei
task: nuclei
method: tada
model: {backbone: resnet50.tv_in1k, mpp: 0.25}
nuclei:
  stages: 5
  width: 64
  crop: 128
  source_batch_size: 4
  source_learning_rate: 0.0001
  encoder_learning_rate: 0.0001
  source_steps: 100000  # the paper gives no length
training: {learning_rate: 0.0001, steps: 300, history_steps: 100}
losses: {history: 0.1}  # kappa = 10
source:
  data: ../../datasets/PanNuke
  where: {label: Breast}
  ignore: [dead]
sites:
  - {name: lizard, data: ../../datasets/lizard.csv, image_mpp: 0.5}
