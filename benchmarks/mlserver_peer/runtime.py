"""MLServer's side of the comparison: the same graph on a ready tensor, and nothing else."""

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput


class Graph(MLModel):
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        feed = {
            each.name: np.array(each.data.root, np.float32).reshape(each.shape)
            for each in payload.inputs
        }
        results = zip(("logit", "attributions"), self._session.run(None, feed), strict=True)
        outputs = [
            ResponseOutput(
                name=name, shape=array.shape, datatype="FP32", data=array.ravel().tolist()
            )
            for name, array in results
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)
