from . import features as features
from . import nn as nn
