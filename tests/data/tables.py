"""A small table, and what reading it gives."""

TABLE = (
    "path,label,patient,split\n"
    "tiles/a 1.png,nécrose,Müller,train\n"
    "tiles/Zoë.png,,007,\n"
    "tiles/c.png,tumour,P3,test\n"
)


EXPECTED = [
    ("tiles/a 1.png", "nécrose", "Müller", "train"),
    ("tiles/Zoë.png", None, "007", "train"),
    ("tiles/c.png", "tumour", "P3", "test"),
]


def facts(samples, folder):
    return [(str(s.path.relative_to(folder)), s.label, s.patient, s.split) for s in samples]


def labels_of(samples):
    return [sample.label for sample in samples]
