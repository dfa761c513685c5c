"""How unfinished-gan.zip was made: a GAN that release 90a95f0 stopped within its second class.

It runs only on that release, in a folder where format-1.zip is unpacked. The archive is never written again.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import jaxdecept
from jaxdecept.engine.checkpoint import Checkpoints

OVERRIDES = {"gan.steps": 3, "gan.length": 4, "gan.samples": 4, "gan.checkpoint_seconds": 0}


def main():
    save = Checkpoints.save

    def save_and_stop(self, arrays, progress):
        save(self, arrays, progress)
        if Path("unfinished-gan/checkpoints/truthful.json").exists() and progress.step == 2:
            raise KeyboardInterrupt

    Checkpoints.save = save_and_stop
    with suppress(KeyboardInterrupt):
        corpus = jaxdecept.read_corpus("data/synthetic.csv")
        jaxdecept.gan("runs/bert", corpus, "unfinished-gan", overrides=OVERRIDES)
    Path("unfinished-gan/.lock").unlink(missing_ok=True)
    for path in Path("unfinished-gan").rglob("commit_success.txt"):  # Orbax notes where it wrote
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.make_archive("../unfinished-gan", "zip", base_dir="unfinished-gan")


if __name__ == "__main__":
    main()
