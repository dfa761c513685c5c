from .bert_classifier import BertBranch as BertBranch
from .bert_classifier import BertSettings as BertSettings
from .blstm import BLSTMSettings as BLSTMSettings
from .blstm import FrameBLSTM as FrameBLSTM
from .blstm import WordBLSTM as WordBLSTM
from .dnn import AcousticDNN as AcousticDNN
from .network import Hybrid as Hybrid
from .network import SingleBranch as SingleBranch
