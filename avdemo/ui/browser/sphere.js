// A 360° clip: the energy map and sources over the panorama, a perspective view with its beam, the yaw of the
// sound field, and AVSA's matrix. Angles are in degrees, and azimuth and yaw are positive to the left.

const formatAngle = (degrees, positiveSide, negativeSide) =>
  `${Math.abs(Math.round(degrees))}° ${degrees < 0 ? negativeSide : positiveSide}`;

class Sphere {
  static VIEW_FIELD_DEGREES = 80;
  static THUMBNAIL_FIELD_DEGREES = 60;
  static KEY_STEP_DEGREES = { ArrowLeft: [5, 0], ArrowRight: [-5, 0], ArrowUp: [0, 5], ArrowDown: [0, -5] };
  #sphere;
  #azimuth = 0; // of the view, in the panorama's frame
  #elevation = 0;
  #isBeamEnabled = false;
  #matrixWindow; // the time window whose matrix is displayed
  #thumbnailKey = ""; // the inputs of the last thumbnail rendering

  /** `viewSettings.yaw_degrees` holds the yaw, which an export reads. */
  constructor(findElement, video, viewSettings, redraw) {
    this.findElement = findElement;
    this.video = video;
    this.viewSettings = viewSettings;
    this.redraw = redraw;
    this.beam = new Beam();
    this.viewCanvas = findElement(".perspective-view canvas");
    this.slider = findElement(".yaw-panel input");
    this.#bindPanorama(findElement(".overlay"));
    this.#bindView(this.viewCanvas);
    this.slider.oninput = () => this.#setYaw(-this.slider.valueAsNumber);
    findElement(".correct").onclick = () => this.#setYaw(this.#sphere.correction_yaw);
    findElement(".reset").onclick = () => this.#setYaw(0);
    findElement(".stereo-mode").onclick = () => this.#setDirection(this.#azimuth, this.#elevation, false);
    findElement(".beam-mode").onclick = () => this.#setDirection(this.#azimuth, this.#elevation, true);
    video.addEventListener("play", () => {
      if (this.#sphere) this.beam.connect(findElement("audio"));
    });
    video.addEventListener("loadeddata", () => {
      if (this.#sphere) redraw();
    });
  }

  #bindPanorama(canvas) {
    const steerToPointer = ({ offsetX, offsetY, buttons }) => {
      if (!this.#sphere || !buttons) return;
      this.#setDirection(
        180 - (360 * offsetX) / canvas.clientWidth,
        90 - (180 * offsetY) / canvas.clientHeight,
        true,
      );
    };
    canvas.onpointerdown = steerToPointer;
    canvas.onpointermove = steerToPointer;
  }

  #bindView(canvas) {
    const panView = (left, up) => this.#setDirection(this.#azimuth + left, this.#elevation + up);
    let previousEvent;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      previousEvent = event;
    };
    canvas.onpointermove = (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      const degreesPerPixel = Sphere.VIEW_FIELD_DEGREES / canvas.clientWidth;
      panView(
        (event.clientX - previousEvent.clientX) * degreesPerPixel,
        (event.clientY - previousEvent.clientY) * degreesPerPixel,
      );
      previousEvent = event;
    };
    canvas.onkeydown = (event) => {
      const offsets = Sphere.KEY_STEP_DEGREES[event.key];
      if (!offsets) return;
      event.preventDefault();
      panView(...offsets);
    };
  }

  show(sphere) {
    this.findElement(".player").classList.toggle("has-sphere", Boolean(sphere));
    if (isDeepEqual(sphere, this.#sphere)) return;
    this.#sphere = structuredClone(sphere);
    if (!sphere) return;
    const { sources, alignment_probabilities: probabilities, title, correction_yaw: correctionYaw } = sphere;
    this.camera ??= new Camera();
    this.findElement(".source-markers").replaceChildren(...sources.map((source) => this.#createMarker(...source)));
    const points = [...probabilities, probabilities[0]].map(
      (value, index) => `${360 - (360 * index) / probabilities.length},${29.5 - 29 * value}`,
    );
    this.findElement(".yaw-panel path").setAttribute("d", `M360,30 L${points.join(" ")} 0,30 Z`);
    this.findElement(".yaw-panel h3").textContent = title;
    this.findElement(".correct").hidden = !correctionYaw;
    [this.#azimuth, this.#elevation] = sources[0] ?? [0, 0];
    this.#isBeamEnabled = false;
    this.#matrixWindow = undefined;
    this.#setYaw(0);
    if (!this.video.paused) this.beam.connect(this.findElement("audio"));
  }

  draw(frame, time) {
    if (!this.#sphere) return;
    const context = resetCanvas(this.findElement(".overlay"));
    if (frame) this.#drawEnergyMap(context, frame.heatmap);
    strokeWithHalo(context, this.#traceViewBorder(context.canvas));
    this.camera.loadFrame(this.video, this.findElement(".is-stacked") ? 0.5 : 1);
    this.camera.renderView(this.viewCanvas, this.#azimuth, this.#elevation, Sphere.VIEW_FIELD_DEGREES);
    this.#updateMatrix(time);
  }

  get #yaw() {
    return this.viewSettings.yaw_degrees;
  }

  /** The index of the scored yaw angle that is nearest to the slider's. */
  get #yawIndex() {
    const angleCount = this.#sphere.alignment_probabilities.length;
    return Math.round(((this.#yaw + 180) * angleCount) / 360) % angleCount;
  }

  #createMarker(azimuth, elevation, name) {
    const marker = createElement("button", { title: "Look and listen there" }, name);
    marker.onclick = () => {
      this.#setDirection(azimuth + this.#yaw, elevation, true);
      if (this.video.paused) this.findElement(".play").click();
    };
    return marker;
  }

  #setYaw(yaw) {
    const { sources, alignment_probabilities: probabilities, correction_yaw: correctionYaw } = this.#sphere;
    this.viewSettings.yaw_degrees = yaw;
    this.slider.value = -yaw;
    for (const attribute of ["x1", "x2"])
      this.findElement(".yaw-panel .selection-marker").setAttribute(attribute, 180 - yaw);
    const percent = clamp(Math.round(100 * probabilities[this.#yawIndex]), 1, 99);
    const yawText = yaw ? formatAngle(yaw, "left", "right") : "Unturned";
    this.findElement(".yaw-controls output").textContent = `${yawText}, lines up: ${percent}%`;
    this.findElement(".correct").ariaPressed = yaw === correctionYaw;
    this.findElement(".reset").ariaPressed = !yaw;
    for (const [index, [azimuth, elevation]] of sources.entries()) {
      const { style } = this.findElement(".source-markers").children[index];
      style.setProperty("--left", `${(180 - wrapDegrees(azimuth + yaw)) / 3.6}%`);
      style.setProperty("--top", `${(90 - elevation) / 1.8}%`);
      style.setProperty("--side", elevation > 45 ? 1 : -1);
    }
    this.#setDirection(this.#azimuth, this.#elevation);
  }

  #setDirection(azimuth, elevation, isBeamEnabled = this.#isBeamEnabled) {
    this.#azimuth = wrapDegrees(azimuth);
    this.#elevation = clamp(elevation, -90, 90);
    this.#isBeamEnabled = isBeamEnabled;
    this.findElement(".stereo-mode").ariaPressed = !isBeamEnabled;
    this.findElement(".beam-mode").ariaPressed = isBeamEnabled;
    this.findElement(".perspective-view output").textContent =
      `${formatAngle(this.#azimuth, "left", "right")}, ${formatAngle(this.#elevation, "up", "down")}`;
    this.beam.steer(this.#azimuth - this.#yaw, this.#elevation, isBeamEnabled ? this.#sphere.inverse_covariance : undefined);
    this.redraw();
  }

  #drawEnergyMap(context, energyMap) {
    const { grid, values } = upsampleField(energyMap, true);
    const [width] = grid;
    const colors = getHeatmapColors(this.viewSettings);
    const shift = Math.round((1 + this.#yaw / 360) * width);
    paintGrid(context, grid, (cell) => {
      const rowStart = cell - (cell % width);
      return colors[clamp(Math.round(values[rowStart + ((cell + shift) % width)]), 0, 255)];
    });
  }

  /** The perspective view's border on the panorama, split at the seam. */
  #traceViewBorder({ width, height }) {
    const aspectRatio = this.viewCanvas.clientWidth / this.viewCanvas.clientHeight;
    const [forward, leftAxis, upAxis] = getViewAxes(
      this.#azimuth,
      this.#elevation,
      Sphere.VIEW_FIELD_DEGREES,
      aspectRatio,
    );
    const path = new Path2D();
    let previousX = Infinity;
    for (let degrees = 0; degrees <= 360; degrees += 3) {
      const [cosine, sine] = getUnitVector(degrees, 0);
      const norm = Math.max(Math.abs(cosine), Math.abs(sine));
      const ray = forward.map(
        (value, axis) => value + (cosine * leftAxis[axis] + sine * upAxis[axis]) / norm,
      );
      const x = 0.5 - Math.atan2(ray[1], ray[0]) / (2 * Math.PI);
      const y = Math.acos(ray[2] / Math.hypot(...ray)) / Math.PI;
      if (Math.abs(x - previousX) > 0.5) path.moveTo(x * width, y * height);
      else path.lineTo(x * width, y * height);
      previousX = x;
    }
    return path;
  }

  #updateMatrix(time) {
    const figure = this.findElement(".viewpoints");
    const getDistance = ({ start, end }) => Math.abs((start + end) / 2 - time);
    const [nearestWindow] = this.#sphere.windows.toSorted(
      (first, second) => getDistance(first) - getDistance(second),
    );
    figure.hidden = !nearestWindow;
    if (!nearestWindow) return;
    if (nearestWindow !== this.#matrixWindow) this.#buildMatrix(figure, nearestWindow);
    const grid = figure.lastElementChild;
    const thumbnailKey = [
      this.#yaw,
      this.video.paused ? time : Math.floor(time),
      this.video.readyState,
      grid.clientWidth,
    ].join();
    if (thumbnailKey === this.#thumbnailKey) return;
    this.#thumbnailKey = thumbnailKey;
    grid.querySelectorAll("canvas").forEach((canvas, index) => {
      const [azimuth, elevation] = nearestWindow.viewpoints[index];
      this.camera.renderView(canvas, azimuth + this.#yaw, elevation, Sphere.THUMBNAIL_FIELD_DEGREES);
    });
    const percentages = nearestWindow.match_percentages[this.#yawIndex].flat();
    grid.querySelectorAll("b").forEach((cell, index) => fillCell(cell, percentages[index] / 100));
  }

  #buildMatrix(figure, timeWindow) {
    const { viewpoints, start, end } = timeWindow;
    this.#matrixWindow = timeWindow;
    this.#thumbnailKey = "";
    figure.firstElementChild.textContent =
      "The sound from each viewpoint, down the side, against the picture at each, " +
      `from ${formatTime(start)} to ${formatTime(end)}. Sound that lines up lights the diagonal.`;
    const headers = viewpoints.map(([azimuth, elevation]) => {
      const onclick = () => this.#setDirection(azimuth + this.#yaw, elevation, true);
      return createElement(
        "button",
        { ariaLabel: "Look and listen there", onclick },
        createElement("canvas"),
      );
    });
    const rows = viewpoints.flatMap(([, , name], row) => [
      createElement("span", { className: name ? "" : "no-source" }, name ?? "no source"),
      ...viewpoints.map((_, column) => createElement("b", { className: row === column ? "diagonal" : "" })),
    ]);
    figure.lastElementChild.replaceChildren(createElement("span"), ...headers, ...rows);
  }
}
