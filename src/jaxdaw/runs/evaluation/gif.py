"""An episode as a GIF."""

import contextlib
import io
import itertools
import math
from collections.abc import Generator

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.host.source import describe
from jaxdaw.errors import EnvError, InputError, missing_extra
from jaxdaw.runs.evaluation.episode import Moment

MAX_FRAMES = 1000
_MIN_WIDTH = 320
_BANNER_HEIGHT = 26
_FRAME_MILLISECONDS = 40
_LAST_FRAME_MILLISECONDS = 1000


def make_gif(env_name: str, moments: Generator[Moment, None, None], max_steps: int) -> bytes:
    """A long episode is thinned evenly to at most `MAX_FRAMES`, which bounds the memory that it needs."""
    frames = []
    stride = 1
    total = 0.0
    frame = None
    with contextlib.closing(moments):
        for step, moment in enumerate(itertools.islice(moments, max_steps + 1)):
            total += float(moment.score)
            if step % stride == 0 or moment.ends or step == max_steps:
                frame = _captioned(_draw(env_name, moment), f"step {step}    return {total:.2f}")
            if step % stride == 0 and frame is not None:
                frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
            if len(frames) >= MAX_FRAMES:
                frames = frames[::2]
                stride *= 2
    assert frame is not None
    frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    durations = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    encoded = io.BytesIO()
    frames[0].save(encoded, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return encoded.getvalue()


def _draw(env_name: str, moment: Moment) -> Picture:
    try:
        picture = moment.draw()
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("render", f"Drawing {env_name}") from error
    except (Exception, SystemExit) as error:
        raise EnvError(f"The environment {env_name} failed to draw: it raised {describe(error)}.") from error
    if picture is None:
        raise InputError(
            f"{env_name} cannot draw. A JAX environment needs `draw(state)`, and a Gymnasium one the render "
            "mode 'rgb_array'."
        )
    return picture


def _captioned(picture: Picture, caption: str) -> Image.Image:
    image = Image.fromarray(np.asarray(picture, np.uint8))
    zoom = math.ceil(_MIN_WIDTH / image.width)
    frame = Image.new("RGB", (image.width * zoom, image.height * zoom + _BANNER_HEIGHT), (24, 26, 31))
    frame.paste(image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST), (0, _BANNER_HEIGHT))
    ImageDraw.Draw(frame).text((8, 4), caption, "white", ImageFont.load_default(15))
    return frame
