// Heatmaps, contours and optical flow on a canvas. visualization/overlay.py renders exports with the same constants.

/** The overlay frames near the playhead, fetched in the chunks that OverlayWriter wrote. */
class OverlayFrames {
  static MAX_CACHED_CHUNKS = 8;
  static END_TOLERANCE_SECONDS = 0.25;
  #chunks = new Map();

  constructor(onLoad) {
    this.onLoad = onLoad;
  }

  setOverlay(overlay, startTime) {
    if (overlay?.url !== this.overlay?.url) this.#chunks.clear();
    this.overlay = overlay;
    this.startTime = startTime;
  }

  getFrame(time) {
    if (!this.overlay || time > this.overlay.end_time + OverlayFrames.END_TOLERANCE_SECONDS) return null;
    const { chunk_seconds: chunkSeconds, last_chunk_index: lastChunkIndex } = this.overlay;
    const chunkIndex = Math.min(Math.floor(Math.max(time, this.startTime) / chunkSeconds), lastChunkIndex);
    const frames = this.#getChunk(chunkIndex);
    if (chunkIndex < lastChunkIndex) this.#getChunk(chunkIndex + 1); // prefetch
    return frames && (frames.findLast((frame) => frame.time <= time) ?? frames[0]);
  }

  /** The chunk's frames, or undefined while it is being fetched. */
  #getChunk(chunkIndex) {
    if (!this.#chunks.has(chunkIndex)) {
      const entry = {};
      this.#chunks.set(chunkIndex, entry);
      if (this.#chunks.size > OverlayFrames.MAX_CACHED_CHUNKS) this.#chunks.delete(this.#chunks.keys().next().value);
      this.#fetchChunk(chunkIndex, entry);
    }
    return this.#chunks.get(chunkIndex).frames;
  }

  async #fetchChunk(chunkIndex, entry) {
    const { overlay } = this;
    try {
      const response = await fetch(`${ROOT_URL}${overlay.url}/${chunkIndex}.bin`);
      if (response.ok) {
        const content = new Response(response.body.pipeThrough(new DecompressionStream("deflate")));
        entry.frames = OverlayFrames.#parseChunk(await content.arrayBuffer(), overlay);
      }
    } catch {
      this.#chunks.delete(chunkIndex); // a network error; the next redraw retries
      return;
    }
    this.onLoad();
  }

  /** A chunk holds each of these fields for all of its frames in turn. */
  static #parseChunk(buffer, { heatmap_size: heatmapSize, flow_size: flowSize, slot_count: slotCount }) {
    const cellCount = heatmapSize[0] * heatmapSize[1];
    const fields = [
      [Float64Array, 1], // time
      [Int16Array, 2 * flowSize[0] * flowSize[1]], // flow vectors
      [Int16Array, 3 * slotCount], // each slot's source index, and its label's x and y
      [Uint8Array, slotCount ? cellCount : 0], // each cell's slot index
      [Uint8Array, cellCount], // heatmap
    ];
    const frameBytes = fields.reduce((sum, [ArrayType, length]) => sum + ArrayType.BYTES_PER_ELEMENT * length, 0);
    const frameCount = buffer.byteLength / frameBytes;
    let offset = 0;
    const [times, flows, slots, owners, heatmaps] = fields.map(([ArrayType, length]) => {
      const values = new ArrayType(buffer, offset, frameCount * length);
      offset += values.byteLength;
      return Array.from({ length: frameCount }, (_, index) => values.subarray(index * length, (index + 1) * length));
    });
    return times.map(([time], index) => ({
      time,
      flow: { grid: flowSize, values: flows[index] },
      slots: slots[index],
      owners: owners[index],
      heatmap: { grid: heatmapSize, values: heatmaps[index] },
    }));
  }
}

/** Upsample each row of `source` with a Catmull-Rom kernel, and return the result transposed. */
function upsampleRows(source, width, height, isPeriodic) {
  const outputWidth = width * SETTINGS.upsampling;
  const result = new Float32Array(outputWidth * height);
  for (let x = 0; x < outputWidth; x++) {
    const position = (x + 0.5) / SETTINGS.upsampling - 0.5;
    for (let tap = Math.floor(position) - 1; tap <= Math.floor(position) + 2; tap++) {
      const distance = Math.abs(position - tap);
      const weight =
        distance < 1
          ? (1.5 * distance - 2.5) * distance ** 2 + 1
          : ((2.5 - 0.5 * distance) * distance - 4) * distance + 2;
      const column = isPeriodic ? (tap + width) % width : clamp(tap, 0, width - 1);
      for (let y = 0; y < height; y++) result[x * height + y] += weight * source[y * width + column];
    }
  }
  return result;
}

/** Bicubic upsampling. If `isPeriodic`, the left and right edges are adjacent. */
function upsampleField({ grid, values }, isPeriodic = false) {
  const [width, height] = grid;
  const outputGrid = grid.map((length) => length * SETTINGS.upsampling);
  const transposed = upsampleRows(values, width, height, isPeriodic);
  return { grid: outputGrid, values: upsampleRows(transposed, height, outputGrid[0], false) };
}

/** The heatmap value up to which nothing is drawn. */
const getFadeStart = (threshold) => Math.max(threshold + SETTINGS.fade[0], SETTINGS.minFadeStart);

const quantizeLevel = (value) => clamp(Math.round(value), 0, 255);

/** RGBA for each of the 256 heatmap levels, in `rgb` or else the palette. Alpha rises by a smoothstep around `threshold`. */
function getHeatmapColors({ opacity, threshold }, rgb) {
  const fadeStart = getFadeStart(threshold);
  const fadeEnd = threshold + SETTINGS.fade[1];
  return SETTINGS.palette.map((color, level) => {
    const fraction = clamp((level / 255 - fadeStart) / (fadeEnd - fadeStart), 0, 1);
    return [...(rgb ?? color), 255 * opacity * fraction ** 2 * (3 - 2 * fraction)];
  });
}

/** The flow vector at `cell`, as an `angle` in radians and a `strength` from 0 to 1. */
function getFlowVector(flow, cell) {
  const deltaX = flow.values[2 * cell];
  const deltaY = flow.values[2 * cell + 1];
  const [minSpeed, maxSpeed] = SETTINGS.speeds;
  const speed = Math.hypot(deltaX, deltaY) / SETTINGS.flowQuantizationScale;
  return {
    angle: Math.atan2(deltaY, deltaX),
    strength: Math.sqrt(clamp((speed - minSpeed) / (maxSpeed - minSpeed), 0, 1)),
  };
}

function getFlowColor({ angle, strength }, opacity) {
  const hueSector = (angle / Math.PI) * 3 + 6;
  const getChannel = (offset) => 255 * clamp(Math.abs(((hueSector + offset) % 6) - 3) - 1, 0, 1);
  return [getChannel(0), getChannel(4), getChannel(2), 255 * opacity * strength];
}

/** Fill the canvas with an image of size `grid`, whose RGBA pixels `getColor` returns by cell index. */
function paintGrid(context, grid, getColor) {
  const image = new ImageData(...grid);
  for (let cell = 0; cell < grid[0] * grid[1]; cell++) image.data.set(getColor(cell), 4 * cell);
  const offscreen = new OffscreenCanvas(...grid);
  offscreen.getContext("2d").putImageData(image, 0, 0);
  context.imageSmoothingQuality = "high";
  context.drawImage(offscreen, 0, 0, context.canvas.width, context.canvas.height);
}

/** The contour at `level` in canvas pixels, by marching squares. */
function traceContour({ grid: [width, height], values }, level, canvas) {
  const path = new Path2D();
  const corners = [
    [0, 0],
    [1, 0],
    [1, 1],
    [0, 1],
  ];
  for (let y = 0; y < height - 1; y++) {
    for (let x = 0; x < width - 1; x++) {
      const cell = y * width + x;
      const insideCount =
        (values[cell] >= level) + (values[cell + 1] >= level) + (values[cell + width] >= level) + (values[cell + width + 1] >= level);
      if (insideCount % 4 === 0) continue;
      let crossingCount = 0;
      for (let side = 0; side < 4; side++) {
        const start = corners[side];
        const end = corners[(side + 1) % 4];
        const startValue = values[(y + start[1]) * width + x + start[0]] - level;
        const endValue = values[(y + end[1]) * width + x + end[0]] - level;
        if (startValue < 0 === endValue < 0) continue;
        const fraction = startValue / (startValue - endValue);
        const canvasX = ((x + 0.5 + start[0] + (end[0] - start[0]) * fraction) / width) * canvas.width;
        const canvasY = ((y + 0.5 + start[1] + (end[1] - start[1]) * fraction) / height) * canvas.height;
        if (crossingCount % 2) path.lineTo(canvasX, canvasY);
        else path.moveTo(canvasX, canvasY);
        crossingCount += 1;
      }
    }
  }
  return path;
}

function traceArrows(flow, canvas) {
  const path = new Path2D();
  const arrow = new Path2D("M-0.5 0H0.5M0.2 0.2L0.5 0L0.2 -0.2");
  const [width, height] = flow.grid;
  for (let cell = 0; cell < width * height; cell++) {
    const { angle, strength } = getFlowVector(flow, cell);
    const x = cell % width;
    const y = Math.floor(cell / width);
    if (strength <= SETTINGS.arrowStrength || (x + y) % 2) continue;
    const transform = new DOMMatrix()
      .translate(((x + 0.5) / width) * canvas.width, ((y + 0.5) / height) * canvas.height)
      .rotate((angle * 180) / Math.PI)
      .scale(SETTINGS.arrowLength * strength * Math.max(canvas.width, canvas.height));
    path.addPath(arrow, transform);
  }
  return path;
}

/** Stroke `path` over a wider dark line, so that it is visible on any image. Without `color` it is thin and white. */
function strokeWithHalo(context, path, color) {
  const baseWidth = Math.max(1.25, Math.max(context.canvas.width, context.canvas.height) * SETTINGS.lineWidthFraction);
  const width = color ? baseWidth * SETTINGS.sourceLineWidthFactor : baseWidth;
  for (const [strokeStyle, lineWidth] of [
    ["#0006", width + 1.2 * baseWidth],
    [color ?? "#fff", width],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth, lineCap: "round", lineJoin: "round" });
    context.stroke(path);
  }
}

/** Paint each cell in the color of the region whose heatmap is highest there. */
function paintRegions(context, regions, overlayStyle) {
  const colorTables = regions.map(({ color }) => getHeatmapColors(overlayStyle, color && parseColor(color)));
  const heatmaps = regions.map(({ heatmap }) => heatmap.values);
  paintGrid(context, regions[0].heatmap.grid, (cell) => {
    let highest = 0;
    for (let index = 1; index < heatmaps.length; index++) {
      if (heatmaps[index][cell] > heatmaps[highest][cell]) highest = index;
    }
    return colorTables[highest][quantizeLevel(heatmaps[highest][cell])];
  });
}

/**
 * Draw the layers of `overlayStyle`. Each of `regions` has an upsampled `heatmap`, and a source's also has its
 * `color` and `isOutlined`. `paintMap`, if given, paints the heat layer instead of them.
 */
function drawOverlay(canvas, frame, regions, overlayStyle, paintMap) {
  const context = resetCanvas(canvas);
  if (!frame) return;
  const { layers, opacity, threshold } = overlayStyle;
  if (layers.includes("flow"))
    paintGrid(context, frame.flow.grid, (cell) => getFlowColor(getFlowVector(frame.flow, cell), opacity));
  if (layers.includes("heat")) {
    if (paintMap) paintMap(context);
    else if (regions.length) paintRegions(context, regions, overlayStyle);
  }
  if (layers.includes("arrows")) strokeWithHalo(context, traceArrows(frame.flow, canvas));
  if (!layers.includes("outline")) return;
  for (const { heatmap, color, isOutlined = true } of regions) {
    if (isOutlined) strokeWithHalo(context, traceContour(heatmap, 255 * threshold, canvas), color);
  }
}
