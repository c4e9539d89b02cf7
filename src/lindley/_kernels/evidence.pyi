from lindley.checks import Array
from lindley.priors import MixingLaw, Numbers

MIXTURE: int
FIXED: int
SCHWARZ: int

def one(
    law: MixingLaw, f2: float, m: float, q: float, offset: Numbers, scale: Numbers
) -> float: ...
def many(
    law: MixingLaw,
    f2: Array,
    m: Array,
    q: Array,
    offset: Array,
    scale: Array,
    out: Array,
    moments: Array | None = None,
) -> None: ...
def posterior(
    law: MixingLaw,
    f2: float,
    m: float,
    q: float,
    offset: Numbers,
    scale: Numbers,
    halvings: int = 0,
) -> tuple[Array, Array]: ...

class Tables:
    def __init__(
        self,
        law: MixingLaw,
        m: Array,
        q: Array,
        offset: Array,
        scale: Array,
        moments: bool = False,
    ) -> None: ...
    def capsule(self) -> object: ...
    def read(self, f2: Array, out: Array, index: Array | None = None) -> None: ...
