# The default recipe. Each `data` is a folder or a table; see docs/data.md.
name: three-sites
source: {data: ../datasets/source}
classes: [villous]  # The new classes that the sites share. Other labels stay at their site.
sites:
  - {name: north, data: ../datasets/north.csv}
  - {name: south, data: ../datasets/south.csv}
  - {name: west, data: ../datasets/west, absent: [villous]}
