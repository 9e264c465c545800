# TADA, Table 6: from normal or pneumonia to kinds of pneumonia.
# The paper names neither the kinds nor the backbone; these are ours.
name: tada-table6-radiology
method: tada
model: {backbone: resnet101.tv_in1k, size: 224, centred: false}
training:
  depth: all
  epochs: 1  # a round; the paper gives no length
  batch_size: 4
  learning_rate: 0.0001
  backbone_learning_rate: 0.0001
taxonomy:
  pneumonia: [covid-19, sars, streptococcus, pneumocystis]
source:
  data: ../../datasets/COVID-19_Radiography_Dataset
  where: {label: [Normal, COVID, Viral Pneumonia]}
  synonyms: {normal: Normal, pneumonia: [COVID, Viral Pneumonia]}
deal:
  data: ../../datasets/covid-chestxray-dataset/metadata.csv
  images: ../../datasets/covid-chestxray-dataset/images
  columns: {label: finding}
  where:
    modality: X-ray
    finding:
      - No Finding
      - Pneumonia/Viral/COVID-19
      - Pneumonia/Viral/SARS
      - Pneumonia/Bacterial/Streptococcus
      - Pneumonia/Fungal/Pneumocystis
  synonyms:
    normal: No Finding
    covid-19: Pneumonia/Viral/COVID-19
    sars: Pneumonia/Viral/SARS
    streptococcus: Pneumonia/Bacterial/Streptococcus
    pneumocystis: Pneumonia/Fungal/Pneumocystis
  sites: 1
  shots: 10
  labelled: new
