# One diagnosis for a slide; see docs/bags.md. Each row is a slide, or an .h5 file of its features.
name: slides
task: bags
bags: {background: normal}  # The class of a slide in which no tile shows another.
model: {size: 224, mpp: 0.5}
source: {data: ../datasets/source-slides.csv}
sites:
  - {name: north, data: ../datasets/north-slides.csv}
  - {name: south, data: ../datasets/south-slides.csv}
  - {name: west, data: ../datasets/west-slides}  # No labels.
