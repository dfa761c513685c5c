from .base import Input as Input
from .columns import Columns as Columns
from .frames import Frames as Frames
from .statistics import AcousticVectors as AcousticVectors
from .text import Words as Words
