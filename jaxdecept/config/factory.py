"""The classifier that a config describes."""

from jaxdecept.classifiers.forest import ForestClassifier, ForestModel
from jaxdecept.classifiers.fusion import Fusion
from jaxdecept.classifiers.linear import LinearClassifier, NgramModel
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.config.reading import Config, FusionModel


def make_classifier(config: Config) -> Classifier:
    model = config.model
    seed = config.seed
    weighted = config.train.class_weights
    match model:
        case NgramModel():
            return LinearClassifier(model, seed=seed, class_weights=weighted)
        case ForestModel():
            return ForestClassifier(model, config.features, seed=seed, class_weights=weighted)
        case FusionModel():
            return Fusion(
                {name: make_classifier(member.with_seed(seed)) for name, member in model.members.items()}
            )
    return NeuralClassifier(model, config.features, config.train, seed=seed)
