// Foley's cue editor: the list of cues with its undo history, the selected cue's controls, and the keys.
// An edit is shown at once. The server gets the whole list, and answers with new audio.

const CUE_STEP_SECONDS = 0.1;
const NEW_CUE_SECONDS = 3;
const MIN_GAIN_DB = -30;
const MAX_GAIN_DB = 18;
const EDIT_DEBOUNCE_MILLISECONDS = 40; // longer than a held key's repeat interval
const MAX_UNDO_COUNT = 200;

const convertToDecibels = (gain) => Math.round(20 * Math.log10(gain));
const convertToGain = (decibels) => Math.round(1000 * 10 ** (clamp(decibels, MIN_GAIN_DB, MAX_GAIN_DB) / 20)) / 1000;
const formatGain = (gain) => `${gain > 1 ? "+" : ""}${convertToDecibels(gain)} dB`.replace("-", "−");
const formatPan = (pan) => (Math.abs(pan) < 0.025 ? "Centre" : `${Math.round(100 * Math.abs(pan))} ${pan < 0 ? "L" : "R"}`);

class CueEditor {
  playheadTime = 0;
  #state; // the view's `cue_editor`
  #bounds;
  #cues = [];
  #selectedId;
  #undoStack = [];
  #redoStack = [];
  #editNumber = 0; // of the latest edit, which the server returns with its result
  #timeoutId;

  constructor(lanes, toolbar, onEdit, onSeek, onPlay) {
    Object.assign(this, { toolbar, onEdit, seekTo: onSeek, playCue: ({ start, end }) => onPlay(start, end) });
    this.lanes = new CueLanes(lanes, this);
    this.fields = Object.fromEntries([...toolbar.querySelectorAll("[name]")].map((field) => [field.name, field]));
    this.#bindToolbar();
    lanes.onkeydown = (event) => this.#handleCueKey(event);
    lanes.closest(".player").addEventListener("keydown", (event) => this.#handleHistoryKey(event));
  }

  get #selectedCue() {
    return this.#cues.find(({ id }) => id === this.#selectedId);
  }

  show({ cue_editor: state, source_id: sourceId, start, end }) {
    this.lanes.container.hidden = this.toolbar.hidden = !state;
    this.lanes.container.inert = Boolean(this.toolbar.closest(".is-pinned"));
    if (!state) return;
    const bounds = { sourceId, start, end };
    const isNewResult = state.result_id !== this.#state?.result_id;
    if (isNewResult) {
      clearTimeout(this.#timeoutId);
      this.#editNumber = state.edit_number;
      this.#showClasses(state.classes);
      if (!isDeepEqual(bounds, this.#bounds)) {
        this.#undoStack = [];
        this.#redoStack = [];
        this.#selectedId = undefined;
      } else if (!isDeepEqual(state.cues, this.#cues)) {
        this.#undoStack.push(this.#cues); // so that the edits which a new prompt replaced can be restored
        this.#selectedId = undefined;
      }
    }
    const isUnchanged = !isNewResult && state.edit_number === this.#state.edit_number;
    this.#state = state;
    this.#bounds = bounds;
    if (isUnchanged || state.edit_number !== this.#editNumber) return;
    this.#cues = state.cues;
    if (isDeepEqual(this.#undoStack.at(-1), this.#cues)) this.#undoStack.pop(); // the server refused the edit
    this.#render();
  }

  showPlayhead(time) {
    this.playheadTime = time;
    this.lanes.showPlayhead(time);
  }

  selectCue(id) {
    if (id === this.#selectedId) return;
    this.#selectedId = id;
    this.#render();
  }

  replaceCue(newCue, continuesEdit = false) {
    this.#commitCues(this.#cues.map((cue) => (cue.id === newCue.id ? newCue : cue)), continuesEdit);
  }

  #updateCue(changes, continuesEdit = false) {
    this.replaceCue({ ...this.#selectedCue, ...changes }, continuesEdit);
  }

  #deleteCue() {
    const index = this.#cues.indexOf(this.#selectedCue);
    this.#commitCues(this.#cues.toSpliced(index, 1));
    this.lanes.focusCue((this.#cues[index] ?? this.#cues.at(-1))?.id);
  }

  #acceptCue() {
    this.#updateCue({ is_suggestion: false });
    this.lanes.focusCue(this.#selectedId);
  }

  /** The server resolves `name` to a class. An ambience lasts until the clip's end. */
  #addCue(name) {
    const start = roundTime(clamp(this.playheadTime, this.#bounds.start, this.#bounds.end - MIN_CUE_SECONDS));
    const duration = this.#state.ambience_classes.includes(name.toLowerCase()) ? Infinity : NEW_CUE_SECONDS;
    const end = roundTime(Math.min(start + duration, this.#bounds.end));
    const id = 1 + this.#cues.reduce((maximum, cue) => Math.max(maximum, cue.id), 0);
    const defaults = { gain: 1, pan: 0, seed: 0, muted: false, visual_start: null };
    this.#commitCues([...this.#cues, { ...defaults, id, label: name, start, end, is_unresolved: true }]);
    this.lanes.focusCue(id);
  }

  /** With `continuesEdit`, one undo reverts this edit together with the previous one. */
  #commitCues(cues, continuesEdit = false) {
    if (isDeepEqual(cues, this.#cues)) {
      this.#render(); // a field may show a value that was clamped
      return;
    }
    if (!continuesEdit) this.#undoStack = [...this.#undoStack.slice(1 - MAX_UNDO_COUNT), this.#cues];
    this.#redoStack = [];
    this.#sendCues(cues);
  }

  #restoreCues(sourceStack, targetStack) {
    if (!sourceStack.length) return;
    const hadFocus = this.toolbar.closest(".player").matches(":focus-within");
    targetStack.push(this.#cues);
    this.#sendCues(sourceStack.pop());
    // A block that is removed or a button that is disabled loses the focus, and with it the keys.
    if (hadFocus && !this.toolbar.closest(".player").querySelector(":focus:not(:disabled)")) this.lanes.focusCue(this.#selectedId);
  }

  #sendCues(cues) {
    this.#cues = cues;
    this.#editNumber = Math.max(this.#editNumber + 1, Date.now()); // so that it also increases across page loads
    this.#render();
    clearTimeout(this.#timeoutId);
    const edit = { result_id: this.#state.result_id, edit_number: this.#editNumber, cues };
    this.#timeoutId = setTimeout(() => this.onEdit(edit), EDIT_DEBOUNCE_MILLISECONDS);
  }

  #showClasses(classes) {
    for (const list of this.toolbar.querySelectorAll("datalist, select")) {
      list.replaceChildren(...classes.map((name) => new Option(name, name)));
    }
  }

  #render() {
    const { fields } = this;
    const cue = this.#selectedCue;
    this.lanes.show(this.#cues, this.#bounds, this.#state.ambience_classes, this.#selectedId);
    this.lanes.showPlayhead(this.playheadTime);
    fields.undo.disabled = !this.#undoStack.length;
    fields.redo.disabled = !this.#redoStack.length;
    fields.reset.disabled = isDeepEqual(this.#cues, this.#state.detected_cues);
    this.toolbar.querySelector(".cue-inspector").hidden = !cue;
    this.toolbar.querySelector(".cue-hint").hidden = Boolean(cue);
    if (!cue) return;
    fields.label.querySelector(".unlisted")?.remove();
    if (!this.#state.classes.includes(cue.label)) {
      fields.label.append(createElement("option", { className: "unlisted", value: cue.label }, cue.label));
    }
    fields.label.value = cue.label;
    fields.start.value = cue.start.toFixed(2);
    fields.end.value = cue.end.toFixed(2);
    fields.gain.value = convertToDecibels(cue.gain);
    fields.pan.value = cue.pan;
    fields.seed.value = cue.seed;
    fields.mute.ariaPressed = cue.muted;
    fields.mute.hidden = Boolean(cue.is_suggestion);
    fields.accept.hidden = !cue.is_suggestion;
    this.#showSliderValues();
  }

  #showSliderValues() {
    const { gain, pan } = this.fields;
    gain.ariaValueText = gain.nextElementSibling.value = formatGain(convertToGain(gain.valueAsNumber));
    pan.ariaValueText = pan.nextElementSibling.value = formatPan(pan.valueAsNumber);
  }

  #bindToolbar() {
    const { fields } = this;
    this.toolbar.querySelector("form").onsubmit = (event) => {
      event.preventDefault();
      const name = fields.sound.value.trim();
      fields.sound.value = "";
      if (name) this.#addCue(name);
    };
    fields.undo.onclick = () => this.#restoreCues(this.#undoStack, this.#redoStack);
    fields.redo.onclick = () => this.#restoreCues(this.#redoStack, this.#undoStack);
    fields.reset.onclick = () => this.#commitCues(this.#state.detected_cues);
    fields.label.onchange = () => this.#updateCue({ label: fields.label.value, description: "", score: 0, prompted: false });
    for (const edge of ["start", "end"]) {
      fields[edge].onchange = () => {
        const seconds = fields[edge].valueAsNumber - this.#selectedCue[edge] || 0;
        this.replaceCue(shiftCue(this.#selectedCue, edge, seconds, this.#bounds));
      };
    }
    fields.gain.oninput = fields.pan.oninput = () => this.#showSliderValues();
    fields.gain.onchange = () => this.#updateCue({ gain: convertToGain(fields.gain.valueAsNumber) });
    fields.pan.onchange = () => this.#updateCue({ pan: fields.pan.valueAsNumber });
    fields.seed.onchange = () => this.#updateCue({ seed: clamp(Math.round(fields.seed.valueAsNumber) || 0, 0, fields.seed.max) });
    fields.mute.onclick = () => this.#updateCue({ muted: !this.#selectedCue.muted });
    fields.accept.onclick = () => this.#acceptCue();
    fields.delete.onclick = () => this.#deleteCue();
  }

  #handleCueKey(event) {
    const cue = this.#selectedCue;
    if (!cue || event.ctrlKey || event.metaKey) return;
    const edge = event.shiftKey ? "end" : event.altKey ? "start" : "both";
    const shiftBy = (seconds) => this.replaceCue(shiftCue(cue, edge, seconds, this.#bounds), event.repeat);
    const amplifyBy = (decibels) => this.#updateCue({ gain: convertToGain(convertToDecibels(cue.gain) + decibels) }, event.repeat);
    const actions = {
      arrowleft: () => shiftBy(-CUE_STEP_SECONDS),
      arrowright: () => shiftBy(CUE_STEP_SECONDS),
      arrowup: () => amplifyBy(1),
      arrowdown: () => amplifyBy(-1),
      m: () => this.#updateCue({ muted: !cue.muted }),
      v: () => this.#updateCue({ seed: cue.seed + 1 }),
      delete: () => this.#deleteCue(),
      backspace: () => this.#deleteCue(),
      enter: () => (cue.is_suggestion ? this.#acceptCue() : this.playCue(cue)),
    };
    const action = actions[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }

  #handleHistoryKey(event) {
    const key = event.key?.toLowerCase(); // undefined when a datalist's option is chosen
    const isHistoryKey = (event.ctrlKey || event.metaKey) && (key === "z" || key === "y");
    if (!isHistoryKey || this.toolbar.hidden || event.target === this.fields.sound) return;
    event.preventDefault();
    this.fields[key === "y" || event.shiftKey ? "redo" : "undo"].click();
  }
}
