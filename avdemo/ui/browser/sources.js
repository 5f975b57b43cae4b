// Locate's sources: their regions in a frame, and the selection of one, which is `viewSettings.source`.

const NEUTRAL_LEGEND_COLOR = [140, 140, 148];

class Sources {
  #sources = [];
  #binSeconds;
  #regions = []; // of the displayed frame

  constructor(findElement, timeline, viewSettings, onChange) {
    Object.assign(this, { viewSettings, onChange });
    const toggleSource = (label) => this.#toggleSource(label);
    this.labels = new SourceLabels(findElement(".source-labels"), findElement(".badges"), toggleSource);
    this.tracks = new SourceTracks(findElement(".source-names"), timeline, toggleSource, (label) => this.#selectSource(label));
    this.trackLegend = findElement(".track-legend");
    this.showAllButton = findElement(".show-all-sources");
    this.showAllButton.onclick = () => this.#selectSource(null);
  }

  /** The RGB of the heat legend; undefined for heatmaps without sources, which use the palette. */
  get legendColor() {
    if (!SETTINGS.hasOverlayControls) return undefined;
    const source = this.#sources.find(({ label }) => this.#isShown(label) && (this.viewSettings.source || this.#sources.length === 1));
    return source ? parseColor(source.color) : NEUTRAL_LEGEND_COLOR;
  }

  /** The selection lasts through a new analysis of the same clip, if its result has that label. */
  show({ sources = [], source_bin_seconds: binSeconds }, isBusy, isNewClip) {
    this.#sources = sources;
    this.#binSeconds = binSeconds;
    const isListed = sources.some(({ label }) => label === this.viewSettings.source);
    if (isNewClip || !(isListed || isBusy)) this.viewSettings.source = null;
    this.#showSelection();
  }

  updateLayout() {
    this.tracks.updateLayout();
  }

  /** Show the labels of `frame`, and return its regions for `drawOverlay`. */
  showFrame(frame) {
    if (frame && !frame.slots.length) return [{ heatmap: upsampleField(frame.heatmap) }];
    this.#regions = frame ? this.#extractRegions(frame) : [];
    const hasLabels = this.viewSettings.layers.includes("outline");
    this.labels.show(this.#regions.filter(({ isOutlined }) => hasLabels && isOutlined), this.viewSettings.source);
    return this.#regions;
  }

  /** Toggle the source whose drawn region is under the pointer; return whether there is one. */
  toggleRegionAt({ offsetX, offsetY, currentTarget }) {
    const { layers, threshold } = this.viewSettings;
    if (!layers.includes("heat") && !layers.includes("outline")) return false;
    const region = this.#regions.find(({ heatmap: { grid: [width, height], values } }) => {
      const column = Math.floor((width * offsetX) / currentTarget.clientWidth);
      const row = Math.floor((height * offsetY) / currentTarget.clientHeight);
      return values[row * width + column] >= 255 * threshold;
    });
    if (region) this.#toggleSource(region.label);
    return Boolean(region);
  }

  /** Select the source below the selected one, or all after the last. */
  selectNextSource() {
    const labels = this.tracks.sources.map(({ label }) => label);
    this.#selectSource(labels[labels.indexOf(this.viewSettings.source) + 1] ?? null);
  }

  #isShown(label) {
    return [null, label].includes(this.viewSettings.source);
  }

  /** The regions that are strong enough to be drawn, in the order of `View.sources`. */
  #extractRegions({ slots, owners, heatmap: { grid, values } }) {
    const { threshold } = this.viewSettings;
    const regions = [];
    for (let slot = 0; slot < slots.length / 3; slot++) {
      const [sourceIndex, ...anchor] = slots.subarray(3 * slot, 3 * slot + 3);
      const source = this.#sources[sourceIndex];
      if (!source || !this.#isShown(source.label)) continue;
      const ownValues = values.map((value, cell) => (owners[cell] === slot ? value : 0));
      const peak = Math.max(...ownValues) / 255;
      if (peak <= getFadeStart(threshold)) continue;
      regions.push({
        sourceIndex,
        label: source.label,
        color: source.color,
        heatmap: upsampleField({ grid, values: ownValues }),
        anchor: anchor.map((value) => value / SETTINGS.anchorQuantizationScale),
        isOutlined: peak >= threshold,
      });
    }
    return regions.sort((first, second) => first.sourceIndex - second.sourceIndex);
  }

  #toggleSource(label) {
    this.#selectSource(label === this.viewSettings.source ? null : label);
  }

  #selectSource(label) {
    this.viewSettings.source = label;
    this.#showSelection();
    this.onChange();
  }

  #showSelection() {
    const { source: label } = this.viewSettings;
    this.tracks.show(this.#sources, this.#binSeconds, label);
    this.trackLegend.hidden = !(this.#sources.length && this.#binSeconds);
    this.trackLegend.style.setProperty("--color", this.#sources.find((source) => this.#isShown(source.label))?.color ?? "");
    this.showAllButton.hidden = !label;
    this.showAllButton.firstChild.textContent = `Only ${label}`;
    this.showAllButton.ariaLabel = `Only ${label} is shown. Show all sources`;
  }
}
