// The presenter view: classes on the root element, and keyboard shortcuts for the active tab.

const TEXT_INPUTS = "textarea, input:not([type=radio], [type=checkbox], [type=range])";
const ARROW_KEY_CONTROLS = "[role=slider], canvas[tabindex], input[type=range], input[type=radio]";
const SPACE_KEY_CONTROLS = "button, select, input[type=radio], input[type=checkbox]";

const rootClasses = document.documentElement.classList;
let isFocusedByKeyboard = false;

function findInActiveTab(selector) {
  return [...document.querySelectorAll(selector)].find((match) => match.closest(".tabitem").offsetWidth);
}

function getPlayerCommands() {
  return findInActiveTab(".player-host")?.commands;
}

function setPresenting(isPresenting) {
  rootClasses.toggle("presenting", isPresenting);
  rootClasses.toggle("shows-shortcuts", isPresenting);
  rootClasses.remove("shows-controls");
  document.activeElement.blur();
  if (!isPresenting && document.fullscreenElement) document.exitFullscreen();
  scrollTo(0, 0);
}

function openTab(index) {
  // Tabs that overflow the tab bar are in a dropdown.
  document.querySelectorAll("#tasks [role=tablist] button, #tasks .overflow-dropdown button")[index]?.click();
}

/** Select the next (`step` 1) or previous (`step` -1) example. */
function selectAdjacentClip(step) {
  const buttons = [...document.querySelectorAll("#examples h2 + div button")];
  const { selectedIndex } = document.querySelector("#examples");
  // Before the first selection, stepping starts at the top of the list, unless that clip is already open.
  const isFirstClipOpen = buttons[0].dataset.name === document.querySelector("#clip-card .name")?.textContent;
  const position = buttons.findIndex((button) => Number(button.dataset.index) === selectedIndex);
  const currentIndex = position < 0 && (step < 0 || isFirstClipOpen) ? 0 : position;
  buttons.at((currentIndex + step) % buttons.length).click();
}

function toggleFullscreen() {
  if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen();
}

const SHORTCUTS = {
  " ": () => getPlayerCommands()?.togglePlay(),
  arrowleft: () => getPlayerCommands()?.stepFrames(-1),
  arrowright: () => getPlayerCommands()?.stepFrames(1),
  pageup: () => selectAdjacentClip(-1),
  pagedown: () => selectAdjacentClip(1),
  h: () => getPlayerCommands()?.toggleLayer("heat"),
  o: () => getPlayerCommands()?.toggleLayer("outline"),
  c: () => getPlayerCommands()?.toggleLayer("flow"),
  a: () => getPlayerCommands()?.toggleLayer("arrows"),
  n: () => getPlayerCommands()?.selectNextSource(),
  l: () => getPlayerCommands()?.selectNextMap(),
  t: () => getPlayerCommands()?.selectNextTake(),
  m: () => getPlayerCommands()?.toggleMute(),
  x: () => getPlayerCommands()?.closeComparison?.() || findInActiveTab("#tasks .compare")?.click(),
  d: () => getPlayerCommands()?.toggleDifference?.(),
  e: () => getPlayerCommands()?.toggleAudibleSide?.(),
  "/": () => findInActiveTab("#tasks .text-input input")?.select(),
  s: () => findInActiveTab("#tasks .stop-job")?.click(),
  f: toggleFullscreen,
  v: () => rootClasses.toggle("shows-controls"),
  "?": () => rootClasses.toggle("shows-shortcuts"),
  escape: () => setPresenting(false),
};

/** Whether the focused `target` handles `key` itself. After a mouse click on a button, Space still plays. */
function handlesKey(target, key) {
  if (key.startsWith("Arrow")) return target.matches(ARROW_KEY_CONTROLS);
  return key === " " && isFocusedByKeyboard && target.matches(SPACE_KEY_CONTROLS);
}

function findShortcut(key) {
  return /^[1-9]$/.test(key) ? () => openTab(key - 1) : SHORTCUTS[key.toLowerCase()];
}

function handleKey(event) {
  if (event.key === "Tab") isFocusedByKeyboard = true;
  if (!rootClasses.contains("presenting") || event.ctrlKey || event.metaKey || event.altKey) return;
  const [target] = event.composedPath();
  if (target.matches(TEXT_INPUTS)) {
    if (event.key === "Enter" || event.key === "Escape") setTimeout(() => target.blur());
    return;
  }
  const shortcut = findShortcut(event.key);
  if (!shortcut || handlesKey(target, event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.type === "keyup") return;
  if (event.key !== "?") rootClasses.remove("shows-shortcuts");
  shortcut();
}

// The capture phase keeps a shortcut from also activating the last clicked button or tab.
addEventListener("keydown", handleKey, true);
addEventListener("keyup", handleKey, true);
addEventListener("pointerdown", () => (isFocusedByKeyboard = false), true);
element.addEventListener("click", ({ target }) => {
  if (target.matches(".present")) setPresenting(true);
});
if (new URLSearchParams(location.search).has("present")) setPresenting(true);
