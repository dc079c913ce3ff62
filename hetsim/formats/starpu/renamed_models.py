"""Up to release 1.3, StarPU's Cholesky and LU examples numbered their models: 11, 12, 21, 22."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hetsim.core.models import Model

_NUMBERED = re.compile(r"(chol_model_|starpu_[sdcz]lu_lu_model_)(11|12|21|22)(_\w+)?")
_CHOLESKY = {"11": "potrf", "21": "trsm", "22": "gemm"}
_LU = {"11": "getrf", "12": "trsm_ll", "21": "trsm_ru", "22": "gemm"}
_GEMM, _SYRK = "chol_model_22", "chol_model_syrk"


def current_name(symbol: str) -> str:
    """What StarPU 1.4 calls a model. Most symbols are unchanged."""
    match = _NUMBERED.fullmatch(symbol)
    kernel = match and (_CHOLESKY if match[1].startswith("chol") else _LU).get(match[2])
    return f"{match[1]}{kernel}{match[3] or ''}" if match and kernel else symbol


def under_current_names(models: Sequence[Model]) -> Iterator[Model]:
    """Copies of the numbered models under today's names, where the folder has none of those."""
    present = {(model.codelet, model.device) for model in models}
    for model in models:
        copies = [replace(model, codelet=current_name(model.codelet))]
        if model.codelet == _GEMM:
            copies.append(_as_syrk(model))
        for copy in copies:
            if (copy.codelet, copy.device) not in present:
                yield replace(copy, source=f"{model.source}, as {model.codelet}")


def _as_syrk(gemm: Model) -> Model:
    """Those releases updated a diagonal tile with a whole GEMM, which names one tile twice.

    The time is the GEMM's, and the operands are two tiles where it had three.
    """
    history = tuple(replace(row, size=row.size * 2 // 3, footprint="") for row in gemm.history)
    if law := gemm.regression:
        law = replace(
            law,
            scale=law.scale * 1.5**law.exponent,
            smallest=law.smallest * 2 // 3,
            largest=law.largest * 2 // 3,
        )
    return replace(gemm, codelet=_SYRK, history=history, regression=law)
