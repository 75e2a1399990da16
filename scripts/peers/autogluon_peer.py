"""The AutoGluon peer: its ensemble of LightGBM, CatBoost and a neural network."""

import importlib.util
import time

import numpy as np

from peers.frames import Task

PACKAGES = ("autogluon.tabular", "torch")  # whose versions are recorded
# The models to fit, each with its name for the seed. AutoGluon's defaults would download foundation models.
_SEED_PARAMETERS = {"GBM": "seed", "CAT": "random_seed", "NN_TORCH": "seed_value"}
_SCORING_SHARE = 0.05  # the share of the time budget that is kept for scoring the test rows
_LABEL = "__label__"


def predict(task: Task) -> tuple[np.ndarray, str]:
    """Fit AutoGluon, and return its probabilities [test rows] and a note that lists its models."""
    if importlib.util.find_spec("ray"):
        raise SystemExit(
            "Ray is installed, and AutoGluon would start it. Use the environment of `make peers`."
        )
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor(_LABEL, "binary", "log_loss", path=str(task.folder / "model"))
    predictor.fit(
        task.train.assign(**{_LABEL: task.train_labels}),
        tuning_data=task.valid.assign(**{_LABEL: task.valid_labels}),
        hyperparameters={model: {parameter: task.seed} for model, parameter in _SEED_PARAMETERS.items()},
        fit_strategy="sequential",
        num_cpus=task.cores,
        num_gpus=0,
        time_limit=max(task.deadline - _SCORING_SHARE * task.seconds - time.time(), 1),
    )
    scores = predictor.predict_proba(task.test, as_multiclass=False).to_numpy()
    return scores, "fitted " + ", ".join(predictor.model_names())
