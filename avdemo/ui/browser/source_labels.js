// The sources' labels on the video. visualization/source_labels.py lays out those of exports in the same way.

/** The rectangle above `anchor`, moved vertically to avoid `obstacles`; undefined if it does not fit in the frame. */
function positionLabel(anchor, [width, height], [frameWidth, frameHeight], margin, obstacles) {
  const maxLeft = frameWidth - width - margin;
  const maxTop = frameHeight - height - margin;
  if (Math.min(maxLeft, maxTop) < margin) return undefined;
  const left = clamp(anchor[0] * frameWidth - width / 2, margin, maxLeft);
  const preferredTop = clamp(anchor[1] * frameHeight - height, margin, maxTop);
  const blockedRanges = obstacles
    .filter((other) => other.left - width - margin < left && left < other.left + other.width + margin)
    .map((other) => [other.top - height - margin, other.top + other.height + margin]);
  const [top] = [preferredTop, ...blockedRanges.flat()]
    .filter((top) => margin <= top && top <= maxTop && !blockedRanges.some(([start, end]) => start < top && top < end))
    .sort((first, second) => Math.abs(first - preferredTop) - Math.abs(second - preferredTop));
  return top === undefined ? undefined : { left, top, width, height };
}

class SourceLabels {
  #buttons = new Map(); // by label; a button is reused from frame to frame, so that it keeps the focus

  constructor(container, badges, onToggle) {
    Object.assign(this, { container, badges, onToggle });
    const { fontWeight, maxWidthFraction, heightEms, paddingEms } = SETTINGS.labels;
    container.style.cssText = `font-weight: ${fontWeight}; line-height: ${heightEms};
      --max-width: ${100 * maxWidthFraction}%; --padding: ${paddingEms}em`;
  }

  /** Show a button for each of `regions`. An earlier one displaces a later one. */
  show(regions, selectedLabel) {
    for (const [label, button] of this.#buttons) {
      if (regions.some((region) => region.label === label)) continue;
      button.remove();
      this.#buttons.delete(label);
    }
    if (!regions.length) return;
    const { fontSizeFraction, minFontPixels, marginEms } = SETTINGS.labels;
    const frame = this.container.getBoundingClientRect();
    const fontSize = Math.max(minFontPixels, Math.round(fontSizeFraction * Math.max(frame.width, frame.height)));
    this.container.style.fontSize = `${fontSize}px`;
    const buttons = regions.map((region) => this.#updateButton(region, selectedLabel));
    const sizes = buttons.map((button) => button.getBoundingClientRect());
    const { left, top, width, height } = this.badges.getBoundingClientRect();
    const obstacles = [{ left: left - frame.left, top: top - frame.top, width, height }];
    buttons.forEach((button, index) => {
      const size = [sizes[index].width, sizes[index].height];
      const rectangle = positionLabel(regions[index].anchor, size, [frame.width, frame.height], marginEms * fontSize, obstacles);
      button.style.visibility = rectangle ? "" : "hidden";
      if (!rectangle) return;
      button.style.translate = `${rectangle.left}px ${rectangle.top}px`;
      obstacles.push(rectangle);
    });
  }

  #updateButton({ label, color }, selectedLabel) {
    if (!this.#buttons.has(label)) {
      const properties = { ariaLabel: `Show only ${label}`, title: label, onclick: () => this.onToggle(label) };
      this.#buttons.set(label, this.container.appendChild(createElement("button", properties, label)));
    }
    const button = this.#buttons.get(label);
    button.ariaPressed = label === selectedLabel;
    button.style.background = color;
    button.style.color = getTextColor(parseColor(color));
    return button;
  }
}
