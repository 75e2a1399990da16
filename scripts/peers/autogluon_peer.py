"""AutoGluon's ensemble of LightGBM, CatBoost and its network."""

import importlib.util
import time

import numpy as np

from peers.frames import Task

PACKAGES = ("autogluon.tabular", "torch")
# The models are named, as its default portfolios download foundation models. Each has its word for the seed.
_MODELS = {"GBM": "seed", "CAT": "random_seed", "NN_TORCH": "seed_value"}
_SCORING_SHARE = 0.05
_LABEL = "__label__"


def predict(task: Task) -> tuple[np.ndarray, str]:
    if importlib.util.find_spec("ray"):
        raise SystemExit(
            "Ray is installed, and AutoGluon would start it. Use the environment of `make peers`."
        )
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor(_LABEL, "binary", "log_loss", path=str(task.folder / "model"))
    predictor.fit(
        task.train.assign(**{_LABEL: task.train_labels}),
        tuning_data=task.valid.assign(**{_LABEL: task.valid_labels}),
        hyperparameters={name: {key: task.seed} for name, key in _MODELS.items()},
        fit_strategy="sequential",
        num_cpus=task.cores,
        num_gpus=0,
        time_limit=max(task.deadline - _SCORING_SHARE * task.seconds - time.time(), 1),
    )
    scores = predictor.predict_proba(task.test, as_multiclass=False).to_numpy()
    return scores, "fitted " + ", ".join(predictor.model_names())
