from .dropout import Dropout as Dropout
