"""The methods by name."""

from turngym.trainers.hindsight.distillation import Ahead, Gapd, Opid, Seed
from turngym.trainers.hindsight.potentials import Ctc, Igpo, Mig
from turngym.trainers.hindsight.review import Hindsight

HINDSIGHTS: dict[str, type[Hindsight]] = {
    "none": Hindsight,
    "ahead": Ahead,
    "gapd": Gapd,
    "opid": Opid,
    "seed": Seed,
    "igpo": Igpo,
    "mig": Mig,
    "ctc": Ctc,
}
