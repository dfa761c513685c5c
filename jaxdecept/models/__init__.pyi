from .bert_classifier import BertBranch as BertBranch
from .bert_classifier import BertSettings as BertSettings
from .blstm import BLSTMSettings as BLSTMSettings
from .blstm import FrameBLSTM as FrameBLSTM
from .blstm import WordBLSTM as WordBLSTM
from .classifier import Hybrid as Hybrid
from .classifier import SingleBranch as SingleBranch
from .dnn import AcousticDNN as AcousticDNN
