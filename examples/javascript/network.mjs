// Runs an ONNX graph.

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // before onnxruntime loads
const { InferenceSession, Tensor } = await import("onnxruntime-node");

/** Returns a function from a typed array and its shape to the graph's outputs, in their order. */
export async function loadNetwork(graph) {
  const session = await InferenceSession.create(graph, { logSeverityLevel: 3 });
  return async (values, shape) => {
    const outputs = await session.run({ [session.inputNames[0]]: new Tensor(values, shape) });
    return session.outputNames.map((name) => outputs[name]);
  };
}

/** Runs a detector's graph on the values of a function of x, y and the channel. */
export function runOnPlanes(network, width, height, valueOf) {
  const planes = new Float32Array(3 * height * width);
  let index = 0;
  for (let channel = 0; channel < 3; channel++) {
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) planes[index++] = valueOf(x, y, channel);
    }
  }
  return network(planes, [1, 3, height, width]);
}
