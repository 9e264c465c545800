# Several findings for a radiograph; see docs/multilabel.md.
name: findings
task: multilabel
source: {data: ../datasets/nih/Data_Entry_2017.csv, images: ../datasets/nih}  # Edema|Mass
classes: [Fracture]  # The new findings that the sites share.
sites:
  - name: north  # A column for each finding, with 1, 0, -1 or nothing.
    data: ../datasets/north.csv
    columns: {label: [No Finding, Edema, Pleural Effusion, Fracture]}
    synonyms: {Effusion: [Pleural Effusion]}
  - {name: south, data: ../datasets/south.csv}
  - {name: west, data: ../datasets/west.csv}
