// Builds the models in this folder with TensorFlow.js, and records what it predicts.
//
//   npm install @tensorflow/tfjs@4.22 && node make.js
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs");

const L = tf.layers;
const stack = (...layers) => tf.sequential({ layers });
const chain = (x, ...layers) => layers.reduce((y, layer) => layer.apply(y), x);

const MODELS = {
  // As Teachable Machine nests a functional base and a head.
  nested_images() {
    const x = tf.input({ shape: [9, 8, 2] });
    const a = chain(
      x,
      L.rescaling({ scale: 0.5, offset: -1 }),
      L.zeroPadding2d({ padding: [[0, 1], [0, 1]] }),
      L.conv2d({ filters: 3, kernelSize: 3, strides: 2, useBias: false }),
      L.batchNormalization(),
      L.reLU({ maxValue: 6 }),
    );
    const b = chain(a, L.depthwiseConv2d({ kernelSize: 3, padding: "same", dilationRate: 2 }), L.prelu());
    const y = chain(
      L.add().apply([a, b]),
      L.upSampling2d({ size: [2, 2], interpolation: "bilinear" }),
      L.cropping2D({ cropping: [[1, 0], [0, 2]] }),
      L.separableConv2d({ filters: 2, kernelSize: 2, padding: "same", activation: "elu" }),
      L.averagePooling2d({ poolSize: 3, strides: 2, padding: "same" }),
      L.conv2dTranspose({ filters: 3, kernelSize: 3, strides: 2, padding: "same" }),
      L.maxPooling2d({ poolSize: 2 }),
    );
    const base = stack(tf.model({ inputs: x, outputs: y }), L.globalAveragePooling2d({}));
    const head = stack(L.dense({ units: 4, inputShape: [3], activation: "tanh" }), L.dense({ units: 3 }), L.softmax());
    return stack(base, head);
  },
  activations() {
    const x = tf.input({ shape: [3, 4] });
    const names = ["hardSigmoid", "relu6", "selu", "softplus", "softsign", "swish", "mish", "gelu", "gelu_new"];
    const layers = [
      ...[...names, "logSoftmax"].map((activation) => L.activation({ activation })),
      L.softmax({ axis: -1 }),
      L.leakyReLU(),
      L.thresholdedReLU(),
      L.elu(),
      L.layerNormalization(),
      L.permute({ dims: [2, 1] }),
      L.conv1d({ filters: 2, kernelSize: 2, dilationRate: 2 }),
      L.maxPooling1d({ poolSize: 2, padding: "same" }),
      L.timeDistributed({ layer: L.dense({ units: 2 }) }),
    ];
    const flat = layers.map((layer) => L.flatten().apply(layer.apply(x)));
    const pairs = chain(x, L.reshape({ targetShape: [null, 2] }), L.globalMaxPooling1d());
    const cosine = L.dot({ axes: 1, normalize: true }).apply([flat[0], flat[2]]);
    return tf.model({ inputs: x, outputs: L.concatenate().apply([...flat, cosine, pairs]) });
  },
  masked_sequences() {
    const model = stack(
      L.embedding({ inputDim: 4, outputDim: 3, inputLength: 6, maskZero: true }),
      L.bidirectional({ layer: L.lstm({ units: 2, returnSequences: true }) }),
      L.gru({ units: 2, returnSequences: true }),
      L.dropout({ rate: 0.2 }),
      L.simpleRNN({ units: 2, goBackwards: true }),
      L.dense({ units: 2, activation: "softmax", kernelRegularizer: tf.regularizers.l2({ l2: 0.01 }) }),
    );
    model.compile({ optimizer: tf.train.adam(0.02), loss: "categoricalCrossentropy", metrics: ["accuracy"] });
    return model;
  },
};

async function record(name, model) {
  model.weights.forEach((weight, seed) => {
    const least = weight.name.includes("variance") ? 0.5 : -1;
    weight.write(tf.randomUniform(weight.shape, least, 1, "float32", seed + 1));
  });
  const shape = [2, ...model.inputs[0].shape.slice(1)];
  const x = model.optimizer ? tf.tensor([[0, 1, 3, 0, 2, 0], [2, 2, 1, 3, 0, 0]]) : tf.randomNormal(shape, 0, 3, "float32", 1);
  if (model.optimizer) await model.fit(x, tf.eye(2), { shuffle: false, verbose: 0 });
  const folder = path.join(__dirname, name);
  fs.mkdirSync(folder, { recursive: true });
  const write = (file, value) => fs.writeFileSync(path.join(folder, file), JSON.stringify(value) + "\n");
  write("recorded.json", { x: x.arraySync(), y: model.predict(x).arraySync() });
  const handler = tf.io.withSaveHandler(async ({ weightData, weightSpecs, ...rest }) => {
    fs.writeFileSync(path.join(folder, "weights.bin"), Buffer.from(tf.io.CompositeArrayBuffer.join(weightData)));
    write("model.json", { ...rest, weightsManifest: [{ paths: ["./weights.bin"], weights: weightSpecs }] });
  });
  await model.save(handler, { includeOptimizer: true });
}

(async () => {
  for (const [name, build] of Object.entries(MODELS)) await record(name, build());
})();
