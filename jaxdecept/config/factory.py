"""The classifier that a config describes."""

from jaxdecept.classifiers.forest import ForestClassifier, ForestSettings
from jaxdecept.classifiers.fusion import Fusion
from jaxdecept.classifiers.linear import LinearClassifier, LinearSettings
from jaxdecept.classifiers.neural import NeuralClassifier
from jaxdecept.classifiers.probe import ProbeClassifier, ProbeSettings
from jaxdecept.classifiers.protocol import Classifier
from jaxdecept.config.reading import Config, FusionSettings


def make_classifier(config: Config) -> Classifier:
    model = config.model
    seed = config.seed
    weighted = config.train.class_weights
    match model:
        case LinearSettings():
            return LinearClassifier(model, seed=seed, class_weights=weighted)
        case ProbeSettings():
            return ProbeClassifier(model, config.features, config.train, seed=seed)
        case ForestSettings():
            return ForestClassifier(model, config.features, seed=seed, class_weights=weighted)
        case FusionSettings():
            return Fusion(
                {name: make_classifier(member.with_seed(seed)) for name, member in model.members.items()}
            )
    return NeuralClassifier(model, config.features, config.train, seed=seed)
