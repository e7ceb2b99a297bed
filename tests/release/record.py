"""Write `data/`. Run it from `tests/` with the release first on the path, and only then."""

import json
import tempfile

from release import commands, errors, results, surface

MODULES = ["emugpu", "emugpu.bmnk", "emugpu.testing", "emugpu.torch"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        recorded = {
            "names": {module: surface.names(module) for module in MODULES},
            "flags": surface.all_flags(),
            "json": {name: commands.json_keys(name, folder) for name in commands.RUN},
            "results": results.checksums(),
            "errors": errors.error_types(),
        }
    (commands.DATA / "release.json").write_text(json.dumps(recorded, indent=0) + "\n")


if __name__ == "__main__":
    main()
