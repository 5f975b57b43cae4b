// Functions that the player's scripts share.

const ROOT_URL = window.gradio_config.root.replace(/\/$/, "");

function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function createThumbnail(imageUrl) {
  if (!imageUrl) return createElement("i", {}, "♪");
  return createElement("img", { src: ROOT_URL + imageUrl, alt: "", loading: "lazy" });
}

/** Black or white, whichever has the higher WCAG contrast on `background`, an sRGB triple from 0 to 255. */
function getTextColor(background) {
  const linearize = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = background.map((channel) => linearize(channel / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > SETTINGS.labels.equalContrastLuminance ? "#000" : "#fff";
}

/** Write `probability`, from 0 to 1, into a matrix cell as a percentage on its palette color. */
function fillCell(cell, probability) {
  const background = SETTINGS.palette[Math.round(255 * probability)];
  cell.textContent = `${Math.round(100 * probability)}%`;
  cell.style.background = `rgb(${background})`;
  cell.style.color = getTextColor(background);
}

/** The sRGB triple of "#rrggbb". */
const parseColor = (color) => color.match(/\w\w/g).map((digits) => parseInt(digits, 16));

const isDeepEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);

const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

const cloneTemplate = (template) => template.content.firstElementChild.cloneNode(true);

/** Resize `canvas` to device pixels, which clears it, and return its 2D context. */
function resetCanvas(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  return canvas.getContext("2d");
}
