"""Write the tables of `h100` and `h200` again, from the records that `emugpu probe --survey` made.

python -m recorder.fit_surveys [CARD...]
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from emugpu.devices.architecture import DATA
from emugpu.devices.survey import SHIPPED, survey_json
from emugpu.system import replacing
from emugpu.tools.survey.fit import fit
from emugpu.tools.survey.record import read_record

RECORDS = Path(__file__).parent / "surveys"


def main() -> None:
    for card in sys.argv[1:] or SHIPPED:
        survey, scores = fit(read_record(RECORDS / f"{card}.survey"))
        with replacing(DATA / "cublas" / f"{card}.json") as file:
            file.write(f"{json.dumps(survey_json(survey), indent=1)}\n".encode())
        for types, (shapes, order, kernel) in scores.items():
            print(
                f"{card} {', '.join(types)}: of {shapes:,} held-out shapes, "
                f"{order / shapes:.1%} get the order and {kernel / shapes:.1%} the kernel"
            )


if __name__ == "__main__":
    main()
