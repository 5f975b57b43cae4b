// Mixes the four AmbiX channels of an audio element to stereo.

/** The AmbiX gains (W, Y, Z, X) of a plane wave from `azimuth` and `elevation`, in degrees. */
function getSteeringVector(azimuth, elevation) {
  const [x, y, z] = getUnitVector(azimuth, elevation);
  return [1, y, z, x];
}

const computeDotProduct = (first, second) =>
  first.reduce((sum, value, index) => sum + value * second[index], 0);

class Beam {
  static SMOOTHING_SECONDS = 0.02; // time constant of a gain change, which would otherwise click
  static CARDIOID_GAIN = 0.6;
  #context;
  #gains = []; // AudioParams, by output and input channel
  #weights = []; // their target values

  /** Call on playback, since a browser starts an AudioContext only after a user gesture. */
  connect(audio) {
    if (!this.#context) this.#buildGraph(audio);
    this.#context.resume();
  }

  /** With `inverseCovariance`, the MVDR beam of `Sphere.beam`; without, a cardioid to each side. */
  steer(azimuth, elevation, inverseCovariance) {
    if (inverseCovariance) {
      const steering = getSteeringVector(azimuth, elevation);
      const weights = inverseCovariance.map((row) => computeDotProduct(row, steering));
      const normalized = weights.map((weight) => weight / computeDotProduct(weights, steering));
      this.#weights = [normalized, normalized];
    } else {
      this.#weights = [90, -90].map((offset) =>
        getSteeringVector(azimuth + offset, 0).map((gain) => Beam.CARDIOID_GAIN * gain),
      );
    }
    this.#applyWeights();
  }

  #buildGraph(audio) {
    const context = new AudioContext();
    const splitter = new ChannelSplitterNode(context, { numberOfOutputs: 4 });
    const merger = new ChannelMergerNode(context, { numberOfInputs: 2 });
    context.createMediaElementSource(audio).connect(splitter);
    merger.connect(context.destination);
    this.#context = context;
    this.#gains = [0, 1].map((output) =>
      [0, 1, 2, 3].map((input) => {
        const node = splitter.connect(new GainNode(context, { gain: 0 }), input);
        node.connect(merger, 0, output);
        return node.gain;
      }),
    );
    this.#applyWeights();
  }

  #applyWeights() {
    for (const [output, gains] of this.#gains.entries()) {
      for (const [input, gain] of gains.entries()) {
        gain.setTargetAtTime(this.#weights[output][input], this.#context.currentTime, Beam.SMOOTHING_SECONDS);
      }
    }
  }
}
