"""See how a video's audio and picture belong together.

    clip = avdemo.load("talk.mov")
    avdemo.localize(clip).save("talk")

`__init__.pyi` lists the public names. Each is imported on first use, so `import avdemo` is instant and
downloads nothing.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
