"""The MLflow model of the export that this file lies in. It takes raw rows."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class CrossfieldModel(PythonModel):
    def load_context(self, context: Any) -> None:
        folder = Path(__file__).resolve().parent
        if importlib.util.find_spec("crossfield") is None:  # not installed: use the export's copy
            sys.path.append(str(folder / "code"))
        import crossfield

        self.model = crossfield.load(folder)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        scores = self.model.predict(model_input)
        return pd.DataFrame(scores).add_prefix("score_") if isinstance(scores, dict) else scores


set_model(CrossfieldModel())
