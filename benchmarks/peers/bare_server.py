"""The floor for serving: uvicorn and onnxruntime on one core, handed ready ids.

    python bare_server.py EXPORT/model.onnx

The body of a POST maps each input of the graph to a list. Nothing is encoded or checked.
"""

import json
import socket
import sys

import numpy as np
import onnxruntime
import uvicorn

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
types = {
    item.name: np.int64 if "int64" in item.type else np.float32 for item in session.get_inputs()
}


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
    columns = json.loads(body)
    scores = session.run(
        None, {name: np.array(columns[name], kind) for name, kind in types.items()}
    )[0]
    answer = json.dumps({"scores": scores.tolist()}).encode()
    await send(
        {
            "type": "http.response.start",
            "status": 200,
            "headers": [(b"content-length", b"%d" % len(answer))],
        }
    )
    await send({"type": "http.response.body", "body": answer})


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning")).run([listener])
