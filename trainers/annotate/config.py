"""The `[hindsight]` and `[annotate.NAME]` tables."""

from typing import Any

from turngym.agents.config.base import setting
from turngym.agents.config.plugins import MethodSettings
from turngym.agents.config.signatures import check_params
from turngym.trainers.annotate.base import Annotator
from turngym.trainers.annotate.custom import EpisodeAnnotator, OwnAnnotator
from turngym.trainers.annotate.distillation import Ahead, Gapd, Opid, Seed
from turngym.trainers.annotate.judge import Judge
from turngym.trainers.annotate.potentials import Ctc, Igpo, Mig

HINDSIGHTS: dict[str, type[Annotator]] = {
    "none": Annotator,
    "ahead": Ahead,
    "gapd": Gapd,
    "opid": Opid,
    "seed": Seed,
    "igpo": Igpo,
    "mig": Mig,
    "ctc": Ctc,
    "judge": Judge,
}


class HindsightSettings(MethodSettings):
    table, methods = "hindsight", HINDSIGHTS
    method: str = setting("none", "A built-in one, or your own as `file.py:function`")

    @classmethod
    def resolve(cls, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if ":" in method:
            return check_params(method, params, f"{cls.table}.", ["groups", "models"], ["method"])
        return super().resolve(method, params)

    def build(self, name: str = "hindsight") -> Annotator:
        is_own = ":" in self.method
        built = OwnAnnotator(path=self.method, params=self.params) if is_own else HINDSIGHTS[self.method](**self.params)
        if isinstance(built, EpisodeAnnotator):
            built._name = name
        return built


class AnnotateSettings(HindsightSettings):
    """One more of the `hindsight` methods, with its parameters. What they add to a turn or a token is summed."""

    table = "annotate.NAME"
