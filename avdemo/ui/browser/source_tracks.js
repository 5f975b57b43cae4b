// A timeline track for each source, with a button for its name. The weakest of many share the last track.

const MAX_SOURCE_TRACKS = 5;
// Pixels at a root font size of 16 px
const SOURCE_TRACK_HEIGHT = 20;
const SOURCE_NAME_WIDTH_RANGE = [96, 150];
const SOURCE_NAME_WIDTH_FRACTION = 0.15; // of the timeline
const DESELECTED_ALPHA = 0.25;

function describeSource({ label, in_view_seconds: inViewSeconds }) {
  return `${label}: ${inViewSeconds ? `in view for ${formatTime(inViewSeconds)}` : "not in view"}`;
}

/** Group `sources` by track, keeping their order. */
function groupSources(sources) {
  if (sources.length <= MAX_SOURCE_TRACKS) return sources.map((source) => [source]);
  const getStrength = (source) => source.active_seconds + source.in_view_seconds;
  const ranked = sources.toSorted((first, second) => getStrength(second) - getStrength(first));
  const strongest = ranked.slice(0, MAX_SOURCE_TRACKS - 1);
  const ownTracks = sources.filter((source) => strongest.includes(source)).map((source) => [source]);
  return [...ownTracks, ranked.slice(MAX_SOURCE_TRACKS - 1)];
}

class SourceTracks {
  #groups = [];
  #binSeconds;
  #selectedLabel;
  #shownNames;

  constructor(container, timeline, onToggle, onSelect) {
    Object.assign(this, { container, timeline, onToggle, onSelect });
    container.style.setProperty("--track-height", `${SOURCE_TRACK_HEIGHT / 16}rem`);
    container.style.gap = `${TRACK_GAP / 16}rem`;
  }

  /** The sources from top to bottom. */
  get sources() {
    return this.#groups.flat();
  }

  show(sources, binSeconds, selectedLabel) {
    this.#groups = groupSources(sources);
    this.#binSeconds = binSeconds;
    this.#selectedLabel = selectedLabel;
    this.timeline.customTracks = sources.length ? this.#groups.map((group) => this.#createTrack(group)) : undefined;
    this.#showNames();
    this.updateLayout();
  }

  updateLayout() {
    const timelineWidth = this.timeline.canvas.clientWidth / getFontScale();
    const nameWidth = clamp(Math.round(SOURCE_NAME_WIDTH_FRACTION * timelineWidth), ...SOURCE_NAME_WIDTH_RANGE);
    this.timeline.labelWidth = this.#groups.length ? nameWidth : LABEL_WIDTH;
    this.container.style.width = `${(nameWidth - TRACK_GAP) / 16}rem`;
  }

  #showNames() {
    // The controls are replaced only if their labels change, since that loses the focus and closes the menu.
    const names = this.#groups.map((group) => group.map(({ label }) => label).sort());
    if (!isDeepEqual(names, this.#shownNames)) {
      this.container.replaceChildren(...names.map((labels) => this.#createControl(labels)));
      this.#shownNames = names;
    }
    this.#groups.forEach((group, index) => {
      const control = this.container.children[index];
      const selectedSource = group.find(({ label }) => label === this.#selectedLabel);
      if (group.length > 1) {
        control.value = selectedSource?.label ?? "";
      } else {
        control.ariaPressed = Boolean(selectedSource);
        control.title = describeSource(group[0]);
        control.style.setProperty("--color", group[0].color);
        control.classList.toggle("is-off-screen", !group[0].in_view_seconds);
      }
    });
  }

  #createControl(labels) {
    if (labels.length === 1) {
      const [label] = labels;
      return createElement("button", { ariaLabel: `Show only ${label}`, onclick: () => this.onToggle(label) }, label);
    }
    const properties = { ariaLabel: "Show only another source", onchange: ({ target }) => this.onSelect(target.value || null) };
    const options = labels.map((label) => new Option(label, label));
    return createElement("select", properties, new Option(`${labels.length} more`, ""), ...options);
  }

  #createTrack(group) {
    const selectedSources = group.filter(({ label }) => label === this.#selectedLabel);
    const sources = selectedSources.length ? selectedSources : group;
    const alpha = this.#selectedLabel && !selectedSources.length ? DESELECTED_ALPHA : 1;
    return {
      height: SOURCE_TRACK_HEIGHT,
      paint: (context, getX, bounds, textColor) => {
        const trace = (source, field) => this.#traceArea(source.segments, field, getX, bounds);
        setFill(context, textColor, 0.22 * alpha);
        for (const source of sources) context.fill(trace(source, 1));
        for (const source of sources) {
          setFill(context, source.color, alpha);
          context.fill(trace(source, 2));
        }
      },
      findTarget: (start, end) => {
        const overlaps = ([time, digits]) => time <= end && start < time + digits.length * this.#binSeconds;
        const source = sources.findLast(({ segments }) => segments.some(overlaps));
        return source && { tooltip: source.label, onClick: () => this.onToggle(source.label) };
      },
    };
  }

  /** The area under the hexadecimal digits at index `field` of each segment. */
  #traceArea(segments, field, getX, { top, height }) {
    const path = new Path2D();
    for (const segment of segments) {
      const getBinX = (bin) => getX(segment[0] + bin * this.#binSeconds);
      const ys = [...segment[field]].map((digit) => top + height * (1 - parseInt(digit, 16) / 15));
      path.moveTo(getBinX(0), top + height);
      path.lineTo(getBinX(0), ys[0]);
      ys.forEach((y, bin) => path.lineTo(getBinX(bin + 0.5), y));
      path.lineTo(getBinX(ys.length), ys.at(-1));
      path.lineTo(getBinX(ys.length), top + height);
    }
    return path;
  }
}
