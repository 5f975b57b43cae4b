// The selector of Locate's intermediate maps, which sets `viewSettings.intermediate_map`. Only the selected map is fetched.

class IntermediateMaps {
  #overlays = {};
  #firstFrameTime;

  constructor(findElement, viewSettings, onChange, onLoad) {
    Object.assign(this, { viewSettings, onChange });
    this.frames = new OverlayFrames(onLoad);
    this.selector = findElement(".map-selector");
    for (const [name, { title }] of Object.entries(SETTINGS.mapScales)) {
      this.selector.add(new Option(`Map: ${title.toLowerCase()}`, name));
    }
    this.selector.onchange = () => this.#selectMap(this.selector.value);
  }

  /** The color scale of the selected map, if there is one. */
  get scale() {
    return SETTINGS.mapScales[this.viewSettings.intermediate_map];
  }

  /** The selection lasts through a new analysis, if its result has that map. */
  show(overlays, firstFrameTime, isBusy) {
    this.#overlays = overlays ?? {};
    this.#firstFrameTime = firstFrameTime;
    if (isBusy && !overlays) return;
    for (const option of this.selector.options) option.disabled = Boolean(option.value) && !this.#overlays[option.value];
    if (!this.#overlays[this.selector.value]) this.#setValue("");
  }

  /** A function that paints the selected map at `time` on a context; undefined if the sources are selected. */
  getPainter(time) {
    if (!this.scale) return undefined;
    return (context) => {
      this.frames.setOverlay(this.#overlays[this.viewSettings.intermediate_map], this.#firstFrameTime);
      const frame = this.frames.getFrame(time);
      if (!frame) return;
      const { grid, values } = upsampleField(frame.heatmap);
      const colors = this.scale.colors.map(([red, green, blue, alpha]) => [red, green, blue, alpha * this.viewSettings.opacity]);
      paintGrid(context, grid, (cell) => colors[quantizeLevel(values[cell])]);
    };
  }

  /** Select the next available map, or the sources after the last. */
  selectNextMap() {
    const names = Object.keys(this.#overlays);
    if (names.length) this.#selectMap(names[names.indexOf(this.selector.value) + 1] ?? "");
  }

  #setValue(name) {
    this.selector.value = name;
    this.viewSettings.intermediate_map = name || null;
  }

  #selectMap(name) {
    this.#setValue(name);
    this.viewSettings.layers = [...new Set([...this.viewSettings.layers, "heat"])]; // the layer that shows the map
    this.onChange();
  }
}
