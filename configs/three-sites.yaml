# The default recipe. Each `data` is a folder or a table; see docs/data.md.
name: three-sites
source: {data: ../datasets/source}
sites:
  - {name: north, data: ../datasets/north.csv}
  - {name: south, data: ../datasets/south.csv}
  - {name: west, data: ../datasets/west, absent: [villous]}
