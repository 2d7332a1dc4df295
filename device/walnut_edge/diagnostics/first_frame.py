"""Opens a source and prints facts about its first frame. It runs as a process, because a camera can hang.

The source and its settings come as JSON on stdin, where `ps` cannot show a password.
"""

import json
import sys

from walnut_edge.capture.choose import choose_source
from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.errors import WalnutError
from walnut_edge.imaging.measure import measure_quality


def main() -> int:
    text, settings = json.load(sys.stdin)
    try:
        source = choose_source(text, CaptureSettings.model_validate(settings))
        frame = next(source.frames())
    except WalnutError as error:
        print(error)
        return 1
    print(json.dumps([source.name, frame.image.shape[1::-1], frame.crop_px, measure_quality(frame.image)]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
