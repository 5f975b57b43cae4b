// The timeline: tracks of spans or curves, a spectrogram, a ruler and the playhead.

// Pixels at a root font size of 16 px
const TRACK_HEIGHT = 24;
const TRACK_GAP = 4;
const RULER_HEIGHT = 16;
const SPECTROGRAM_HEIGHT = 96;
const LABEL_WIDTH = 64;
const MAX_CLICK_DISTANCE = 4; // a longer pointer movement is a drag
const MIN_SPAN_WIDTH = 4; // also the tolerance of a hit test

const TICK_INTERVALS_SECONDS = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];

const getFontScale = () => parseFloat(getComputedStyle(document.documentElement).fontSize) / 16;

function formatTime(seconds, includeTenths = true) {
  const timestamp = new Date(Math.round(seconds * 10) * 100).toISOString();
  return timestamp
    .slice(11, includeTenths ? 21 : 19)
    .replace(/^00:/, "")
    .replace(/^0(?=\d)/, "");
}

function setFill(context, color, alpha) {
  context.fillStyle = color;
  context.globalAlpha = alpha;
}

class Timeline {
  view = {};
  // Replace the view's tracks. Each has a `height`, `paint(context, getX, bounds, textColor)`, and
  // `findTarget(start, end)`, which may return the `tooltip` and `onClick` of what lies between those times.
  customTracks;
  labelWidth = LABEL_WIDTH;
  spectrogram; // an Image, drawn below the tracks
  #drag; // the `first` and `last` span of a drag along the erase track
  #clickTarget; // of a custom track, until the pointer is released or dragged
  #time;
  #textColor;
  #accentColor;

  constructor(canvas, onSeek, onPlay, onErase) {
    this.canvas = canvas;
    this.onSeek = onSeek;
    this.onPlay = onPlay;
    this.onErase = onErase;
    canvas.onpointerdown = (event) => this.#handlePointerDown(event);
    canvas.onpointermove = (event) => this.#handlePointerMove(event);
    canvas.onpointerup = (event) => this.#finishDrag(event);
    canvas.onpointercancel = (event) => this.#finishDrag(event);
  }

  get erasedSpans() {
    return this.#erasableSpans.filter(([, , , isErased]) => isErased);
  }

  get #tracks() {
    return this.customTracks ?? this.view.tracks ?? [{ label: "Clip" }];
  }

  get #width() {
    return this.canvas.clientWidth / getFontScale();
  }

  get #erasableSpans() {
    return this.#tracks.find((track) => track.is_erasable)?.spans ?? [];
  }

  get #draggedRange() {
    const { first, last } = this.#drag;
    return [Math.min(first[0], last[0]), Math.max(first[1], last[1])];
  }

  #handlePointerDown(event) {
    const track = this.#findTrack(event);
    const span = this.#findSpan(event);
    if (track?.is_playable && span) {
      this.onPlay(...span);
      return;
    }
    this.canvas.setPointerCapture(event.pointerId);
    this.#clickTarget = { ...this.#findTarget(event), x: event.clientX };
    if (track?.is_erasable && span) this.#drag = { first: span, last: span };
    else this.onSeek(this.#getPointerTime(event));
  }

  #handlePointerMove(event) {
    const time = this.#getPointerTime(event);
    if (Math.abs(event.clientX - this.#clickTarget?.x) > MAX_CLICK_DISTANCE) this.#clickTarget = undefined;
    if (this.#drag) {
      this.#drag.last = this.#erasableSpans.findLast(([start]) => start <= time) ?? this.#drag.last;
      this.draw(this.#time);
    } else if (this.canvas.hasPointerCapture(event.pointerId)) {
      this.onSeek(time);
    }
    const tooltip = this.#findTrack(event)?.is_erasable
      ? "Click or drag to erase, or to bring back"
      : (this.#findTarget(event)?.tooltip ?? this.#findSpan(event)?.[2]);
    this.canvas.title = `${formatTime(time || 0)} ${tooltip ?? ""}`;
  }

  #finishDrag({ type }) {
    if (this.#drag && type === "pointerup") {
      const [, , , wasErased] = this.#drag.first;
      this.onErase(...this.#draggedRange, !wasErased);
    }
    if (type === "pointerup") this.#clickTarget?.onClick?.();
    this.#clickTarget = undefined;
    this.#drag = undefined;
    this.draw(this.#time);
  }

  #getPointerTime({ offsetX }) {
    const { start, end } = this.view;
    const fraction = (offsetX / getFontScale() - this.labelWidth) / (this.#width - this.labelWidth);
    return start + (end - start) * clamp(fraction, 0, 1);
  }

  #getX(time) {
    const { start, end } = this.view;
    return this.labelWidth + ((time - start) / (end - start)) * (this.#width - this.labelWidth);
  }

  #getTrackTop(index) {
    return this.#tracks
      .slice(0, index)
      .reduce((sum, { height = TRACK_HEIGHT }) => sum + height + TRACK_GAP, 0);
  }

  #findTrack({ offsetY }) {
    return this.#tracks.find((_, index) => offsetY / getFontScale() < this.#getTrackTop(index + 1));
  }

  #findTarget(event) {
    const time = this.#getPointerTime(event);
    const tolerance = (MIN_SPAN_WIDTH * (this.view.end - this.view.start)) / (this.#width - this.labelWidth);
    const track = this.#findTrack(event);
    return track?.findTarget?.(time, time) ?? track?.findTarget?.(time - tolerance, time + tolerance);
  }

  /** The span under the pointer, or else one within MIN_SPAN_WIDTH, since a long clip's spans are narrow. */
  #findSpan(event) {
    const x = this.#getX(this.#getPointerTime(event));
    const spans = this.#findTrack(event)?.spans ?? [];
    const findWithin = (tolerance) =>
      spans.find(([start, end]) => this.#getX(start) - tolerance <= x && x < this.#getX(end) + tolerance);
    return findWithin(0) ?? findWithin(MIN_SPAN_WIDTH);
  }

  draw(time) {
    const { canvas } = this;
    const tracksHeight = this.#getTrackTop(this.#tracks.length);
    const rulerTop = tracksHeight + (this.spectrogram ? SPECTROGRAM_HEIGHT + TRACK_GAP : 0);
    this.#time = time;
    canvas.style.height = `${(rulerTop + RULER_HEIGHT) * getFontScale()}px`;
    const context = resetCanvas(canvas);
    // In a hidden tab the width is 0, so #getX would decrease and the ruler's loop would never end.
    if (!(this.view.end > this.view.start && this.#width > this.labelWidth)) return;
    const style = getComputedStyle(canvas);
    this.#textColor = style.color;
    this.#accentColor = style.getPropertyValue("--color-accent");
    context.scale(devicePixelRatio * getFontScale(), devicePixelRatio * getFontScale());
    context.font = `12px ${style.fontFamily}`;
    context.textBaseline = "middle";

    this.#tracks.forEach((track, index) => this.#drawTrack(context, track, this.#getTrackTop(index)));
    this.#dimErasedRanges(context, style.getPropertyValue("--block-background-fill"));
    if (this.spectrogram) this.#drawSpectrogram(context, tracksHeight);
    this.#drawRuler(context, rulerTop);
    this.#drawPlayhead(context, tracksHeight, rulerTop);
    Object.assign(canvas, {
      ariaValueMin: this.view.start,
      ariaValueMax: this.view.end,
      ariaValueNow: time.toFixed(1),
    });
  }

  #drawTrack(context, track, top) {
    const { label = "", spans = [], curve = [], lines = [], height = TRACK_HEIGHT, is_erasable: isErasable } = track;
    const bounds = { top, height };
    setFill(context, this.#textColor, 0.75);
    context.fillText(label, 0, top + height / 2);
    setFill(context, this.#textColor, 0.06);
    this.#fillBar(context, this.labelWidth, this.#width, bounds);
    if (track.paint) {
      context.save();
      context.clip(); // to the bar
      track.paint(context, (time) => this.#getX(time), bounds, this.#textColor);
      context.restore();
    }
    for (const span of spans) this.#drawSpan(context, span, bounds, isErasable);
    for (const [color, points] of lines) this.#drawLine(context, color, points, bounds);
    if (curve.length) this.#drawArea(context, curve, bounds);
  }

  #fillBar(context, left, right, { top, height }, heightFraction = 1) {
    const radius = clamp((right - left) / 4, 0, 5);
    context.beginPath();
    context.roundRect(
      left,
      top + height * (1 - heightFraction),
      Math.max(right - left, 1),
      height * heightFraction,
      radius,
    );
    context.fill();
  }

  #drawSpan(context, [start, end, text, isHighlighted, heightFraction, barColor], bounds, isErasable) {
    const left = this.#getX(start);
    const right = this.#getX(end) - 1;
    const color = isHighlighted ? this.#accentColor : this.#textColor;
    if (isErasable) {
      setFill(context, this.#textColor, isHighlighted ? 0.85 : 0.1);
      this.#fillBar(context, left, right, bounds);
    } else if (heightFraction !== undefined) {
      setFill(context, barColor ?? color, isHighlighted ? 0.85 : 0.3);
      this.#fillBar(context, left, right, bounds, heightFraction);
    } else if (isHighlighted && right - left < MIN_SPAN_WIDTH) {
      setFill(context, color, 0.9);
      this.#fillBar(context, left, left + MIN_SPAN_WIDTH, bounds);
    } else {
      setFill(context, color, isHighlighted ? 0.4 : 0.16);
      this.#fillBar(context, left, right, bounds);
      const label = [text, text.split(" ")[0]].find(
        (candidate) => context.measureText(candidate).width < right - left - 10,
      );
      setFill(context, this.#textColor, 1);
      if (label) context.fillText(label, left + 6, bounds.top + TRACK_HEIGHT / 2);
    }
  }

  #drawLine(context, color, points, { top, height }) {
    context.beginPath();
    for (const [time, value] of points)
      context.lineTo(this.#getX(time), top + 2 + (height - 4) * (1 - value));
    Object.assign(context, {
      strokeStyle: color,
      globalAlpha: 1,
      lineWidth: points.length > 100 ? 1.25 : 2.25,
      lineJoin: "round",
    });
    context.stroke();
  }

  #drawArea(context, points, { top, height }) {
    context.beginPath();
    context.moveTo(this.#getX(points[0][0]), top + height);
    for (const [time, value] of points) context.lineTo(this.#getX(time), top + height * (1 - value));
    context.lineTo(this.#getX(points.at(-1)[0]), top + height);
    setFill(context, this.#accentColor, 0.75);
    context.fill();
  }

  #dimErasedRanges(context, backgroundColor) {
    const ranges = this.#drag ? [...this.erasedSpans, this.#draggedRange] : this.erasedSpans;
    setFill(context, backgroundColor, 0.75);
    for (const [start, end] of ranges) {
      const left = Math.round(this.#getX(start));
      const right = Math.round(this.#getX(end));
      context.fillRect(left, 0, right - left, this.#getTrackTop(this.#tracks.length - 1));
    }
  }

  #drawSpectrogram(context, top) {
    setFill(context, this.#textColor, 0.75);
    context.fillText("16 kHz", 0, top + 8);
    context.fillText("Sound", 0, top + SPECTROGRAM_HEIGHT / 2);
    context.fillText("60 Hz", 0, top + SPECTROGRAM_HEIGHT - 8);
    if (!this.spectrogram.naturalWidth) return;
    context.globalAlpha = 1;
    context.imageSmoothingQuality = "high";
    context.drawImage(this.spectrogram, this.labelWidth, top, this.#width - this.labelWidth, SPECTROGRAM_HEIGHT);
  }

  #drawRuler(context, top) {
    const { start, end } = this.view;
    const interval =
      TICK_INTERVALS_SECONDS.find((seconds) => this.#getX(start + seconds) - this.labelWidth > 70) ?? 7200;
    setFill(context, this.#textColor, 0.7);
    for (
      let time = Math.ceil(start / interval) * interval;
      this.#getX(time) < this.#getX(end) - 40;
      time += interval
    ) {
      context.fillRect(this.#getX(time), top, 1, 6);
      context.fillText(formatTime(time, interval < 1), this.#getX(time) + 4, top + RULER_HEIGHT / 2);
    }
  }

  #drawPlayhead(context, spectrogramTop, height) {
    const x = Math.min(this.#getX(this.#time) - 1, this.#width - 2);
    setFill(context, this.#textColor, 1);
    context.fillRect(x, 0, 2, height);
    if (!this.spectrogram) return;
    setFill(context, "#fff", 1);
    context.fillRect(x, spectrogramTop, 2, SPECTROGRAM_HEIGHT);
  }
}
