// Foley's cues as blocks on lanes above the timeline, which can be dragged to move and trim them.

const MIN_CUE_SECONDS = 0.1;
const CUE_SNAP_DISTANCE = 6; // pixels
const MAX_HANDLE_WIDTH = 9; // pixels at either end of a block, where a drag trims it

const roundTime = (seconds) => Math.round(seconds * 1000) / 1000;

/** Return `cue` with its "start", its "end" or "both" shifted by `seconds`, within the clip's `bounds`. */
function shiftCue(cue, edge, seconds, bounds) {
  if (edge === "end") return { ...cue, end: roundTime(Math.max(Math.min(cue.end + seconds, bounds.end), cue.start + MIN_CUE_SECONDS)) };
  const maxShift = edge === "start" ? cue.end - cue.start - MIN_CUE_SECONDS : bounds.end - cue.end;
  const shift = clamp(seconds, Math.min(bounds.start - cue.start, 0), Math.max(maxShift, 0));
  const start = roundTime(cue.start + shift);
  if (edge === "both") return { ...cue, start, end: roundTime(cue.end + start - cue.start) };
  // A trimmed cue stays in sync with the frames, whereas a moved one takes its timing with it.
  return { ...cue, start, visual_start: cue.visual_start === null ? null : roundTime(Math.max(cue.visual_start + shift, 0)) };
}

class CueLanes {
  #blocks = new Map(); // by cue ID; they are reused, to keep the focus and the pointer capture
  #cues = [];
  #bounds;
  #drag;

  /** `editor` has `selectCue(id)`, `replaceCue(cue)`, `playCue(cue)`, `seekTo(time)` and `playheadTime`. */
  constructor(container, editor) {
    this.container = container;
    this.editor = editor;
    this.backgrounds = container.querySelector(".lane-backgrounds");
    this.area = container.querySelector(".lane-area");
    this.area.onpointerdown = (event) => this.#handlePointerDown(event);
    this.area.onpointermove = (event) => this.#handlePointerMove(event);
    this.area.onpointerup = () => this.#finishDrag(true);
    this.area.onpointercancel = () => this.#finishDrag(false);
  }

  show(cues, bounds, ambienceClasses, selectedId) {
    this.#cues = cues;
    this.#bounds = bounds;
    const getGroup = (cue) => (cue.is_suggestion ? "Unsure" : ambienceClasses.includes(cue.label) ? "Ambience" : "Sources");
    const laneNames = [];
    for (const group of ["Sources", "Ambience", "Unsure"]) {
      const laneEnds = group === "Sources" ? [-Infinity] : [];
      for (const cue of cues.filter((other) => getGroup(other) === group).sort((first, second) => first.start - second.start)) {
        const freeIndex = laneEnds.findIndex((end) => end <= cue.start);
        const laneIndex = freeIndex < 0 ? laneEnds.length : freeIndex;
        laneEnds[laneIndex] = cue.end;
        const block = this.#getBlock(cue.id);
        block.style.setProperty("--lane", laneNames.length + laneIndex);
        block.dataset.group = group;
        block.ariaPressed = cue.id === selectedId;
        if (cue.id !== this.#drag?.cue.id) this.#updateBlock(block, cue);
      }
      laneNames.push(...laneEnds.map((_, index) => (index ? "" : group)));
    }
    this.backgrounds.replaceChildren(...laneNames.map((name) => createElement("div", {}, name)));
    const ids = new Set(cues.map((cue) => cue.id));
    for (const [id, block] of this.#blocks) {
      if (ids.has(id)) continue;
      this.#blocks.delete(id);
      block.remove();
    }
  }

  showPlayhead(time) {
    if (this.#bounds) this.area.style.setProperty("--playhead-position", this.#getPosition(time));
  }

  focusCue(id) {
    (this.#blocks.get(id) ?? this.area).focus({ preventScroll: true });
  }

  #getPosition(time) {
    const { start, end } = this.#bounds;
    return `${(100 * (clamp(time, start, end) - start)) / (end - start)}%`;
  }

  #getBlock(id) {
    if (!this.#blocks.has(id)) {
      const block = createElement("button", { className: "cue" }, createElement("b"), createElement("small"));
      block.cueId = id;
      block.onfocus = () => this.editor.selectCue(id);
      block.ondblclick = () => this.editor.playCue(this.#cues.find((cue) => cue.id === id));
      this.#blocks.set(id, block);
      this.area.append(block);
    }
    return this.#blocks.get(id);
  }

  #updateBlock(block, cue) {
    const span = `${formatTime(cue.start)} to ${formatTime(cue.end)}`;
    const notes = [cue.is_suggestion && "suggested", cue.muted && "muted", cue.gain !== 1 && formatGain(cue.gain)].filter(Boolean);
    block.style.left = this.#getPosition(cue.start);
    block.style.width = `calc(${this.#getPosition(cue.end)} - ${block.style.left} - 1px)`;
    block.classList.toggle("muted", cue.muted);
    block.querySelector("b").textContent = cue.description || cue.label;
    block.querySelector("small").textContent = this.#drag?.isMoved ? span : cue.is_suggestion ? "" : notes.join(" · ");
    block.title = block.ariaLabel = [cue.label, span, ...notes].join(", ");
  }

  #findEdge({ clientX }, block) {
    const { left, right, width } = block.getBoundingClientRect();
    const handleWidth = Math.min(MAX_HANDLE_WIDTH, width / 4);
    return clientX < left + handleWidth ? "start" : clientX > right - handleWidth ? "end" : "both";
  }

  #handlePointerDown(event) {
    if (event.button) return;
    const block = event.target.closest(".cue");
    const { left, width } = this.area.getBoundingClientRect();
    const secondsPerPixel = (this.#bounds.end - this.#bounds.start) / width;
    if (!block) {
      this.editor.selectCue(undefined);
      this.editor.seekTo(this.#bounds.start + (event.clientX - left) * secondsPerPixel);
      return;
    }
    const cue = this.#cues.find(({ id }) => id === block.cueId);
    this.#drag = { cue, block, secondsPerPixel, x: event.clientX, edge: this.#findEdge(event, block) };
    block.setPointerCapture(event.pointerId);
    block.focus({ preventScroll: true }); // Safari does not focus a clicked button
  }

  #handlePointerMove(event) {
    const drag = this.#drag;
    if (!drag) {
      const block = event.target.closest(".cue");
      if (block) block.dataset.edge = this.#findEdge(event, block);
      return;
    }
    drag.isMoved ||= Math.abs(event.clientX - drag.x) > MAX_CLICK_DISTANCE;
    if (!drag.isMoved) return;
    const seconds = this.#snapShift((event.clientX - drag.x) * drag.secondsPerPixel);
    drag.result = shiftCue(drag.cue, drag.edge, seconds, this.#bounds);
    this.#updateBlock(drag.block, drag.result);
  }

  /** Adjust the shift so that a dragged edge meets the playhead or another cue's edge, if one is near. */
  #snapShift(seconds) {
    const { cue, edge, secondsPerPixel } = this.#drag;
    const targets = [this.editor.playheadTime, ...this.#cues.flatMap(({ id, start, end }) => (id === cue.id ? [] : [start, end]))];
    const times = edge === "both" ? [cue.start, cue.end] : [cue[edge]];
    const shifts = times.flatMap((time) => targets.map((target) => target - time));
    const nearest = shifts.reduce((best, shift) => (Math.abs(shift - seconds) < Math.abs(best - seconds) ? shift : best));
    return Math.abs(nearest - seconds) < CUE_SNAP_DISTANCE * secondsPerPixel ? nearest : seconds;
  }

  #finishDrag(isCommitted) {
    const drag = this.#drag;
    this.#drag = undefined;
    if (!drag?.result) return;
    this.#updateBlock(drag.block, drag.cue);
    if (isCommitted) this.editor.replaceCue(drag.result);
  }
}
