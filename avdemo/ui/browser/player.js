// The player: renders the View of ui/view.py, and controls playback.
// This is the body of `createPlayer(element, props, watch, trigger)`, which takes Gradio's values of those names.

const TIMESTAMP_TOLERANCE_SECONDS = 0.002; // containers round a frame's timestamp
const SPAN_END_MARGIN_FRAMES = 2.5; // pausing takes time, and the next shot must not appear
const FRAME_STEPS = { ArrowLeft: -1, ArrowRight: 1 };

// Gradio resets the template's elements at every update, but not the content of a shadow root.
const host = element.querySelector(".player-host");
const shadowRoot = host.attachShadow({ mode: "open" });
shadowRoot.innerHTML = `<style>${SETTINGS.css}</style>${SETTINGS.markup}`;
const findElement = (selector) => shadowRoot.querySelector(selector);

const viewSettings = structuredClone(SETTINGS.overlayStyle);
if (!SETTINGS.hasOverlayControls) viewSettings.layers = [];

const player = findElement(".player");
const video = findElement("video");
const overlayFrames = new OverlayFrames(redraw);
const timeline = new Timeline(findElement(".timeline"), seekTo, playSpan, toggleSegments);
const sources = new Sources(findElement, timeline, viewSettings, showOverlayStyle);
const intermediateMaps = new IntermediateMaps(findElement, viewSettings, showOverlayStyle, redraw);
const resultCards = new CardList(findElement(".result-cards"), findElement(".card-template"), playCard);
const chapterCards = new CardList(findElement(".chapter-cards"), findElement(".card-template"), playCard);
const segmentCards = new CardList(findElement(".segment-cards"), findElement(".segment-template"), playCard, toggleSegments);
const takes = new Takes(findElement(".takes"), findElement("audio"), video, showTake, () => video.paused && togglePlay());
const cueEditor = new CueEditor(findElement(".cue-lanes"), findElement(".cue-toolbar"), sendCueEdit, seekTo, playSpan);
const people = new People(findElement(".person-selector"), findElement(".face-boxes"), (name) => trigger("person_selected", { name }));
const lagScores = new LagScores(findElement(".lag-scores"), setLag);
const matchMatrix = new MatchMatrix(findElement(".match-matrix"), (audioIndex, videoIndex) =>
  trigger("pair_selected", { audio_index: audioIndex, video_index: videoIndex }),
);
const clusterMap = new ClusterMap(findElement(".cluster-map"), findElement(".legend"), (index) => trigger("tile_selected", { index }));
const sphere = new Sphere(findElement, video, viewSettings, redraw);
const downloads = new Downloads(findElement(".downloads"), SETTINGS.exportCaption);

let revision = 0;
let view = {};
let playheadTime = 0; // of the displayed frame, on the source's clock
let stopTime = Infinity; // the end of the span that is playing

const hasDuration = () => view.end > view.start;
const isBusy = ({ progress }) => typeof progress === "number";

function redraw() {
  const frameTime = playheadTime + TIMESTAMP_TOLERANCE_SECONDS;
  const frame = overlayFrames.getFrame(frameTime);
  if (view.sphere) sphere.draw(frame, playheadTime);
  else drawOverlay(findElement(".overlay"), frame, sources.showFrame(frame), viewSettings, intermediateMaps.getPainter(frameTime));
  timeline.draw(playheadTime);
  cueEditor.showPlayhead(playheadTime);
  for (const cardList of [resultCards, chapterCards, segmentCards]) cardList.highlightCards(frameTime);
  people.showFaces(frameTime);
  const isErased = timeline.erasedSpans.some(([start, end]) => start <= frameTime && frameTime < end);
  findElement(".viewport").classList.toggle("erased", isErased);
  const playheadPercent = (100 * (playheadTime - view.start)) / (view.end - view.start);
  findElement(".similarity-matrix").style.setProperty("--playhead-position", `${playheadPercent}%`);
  findElement(".time-display").textContent = hasDuration() ? `${formatTime(playheadTime)} / ${formatTime(view.end)}` : "";
  host.onredraw?.(frameTime);
}

// Playback

function startPlayback() {
  video.play().catch(() => {}); // rejected if a pause or a new clip interrupts it
}

function seekTo(time) {
  stopTime = Infinity;
  playheadTime = clamp(time, view.start, Math.max(view.start, view.end - 1 / view.fps));
  video.currentTime = playheadTime - view.video_offset + TIMESTAMP_TOLERANCE_SECONDS;
  redraw();
}

function stepFrames(frameCount) {
  if (!hasDuration()) return;
  video.pause();
  seekTo((Math.floor(playheadTime * view.fps + 0.1) + frameCount) / view.fps);
}

function togglePlay() {
  if (!hasDuration()) return;
  if (!video.paused) {
    video.pause();
    return;
  }
  stopTime = Infinity;
  if (video.ended || playheadTime >= view.end - 2 / view.fps) seekTo(view.start);
  startPlayback();
}

function playSpan(start, end) {
  seekTo(start);
  stopTime = end;
  startPlayback();
}

function playCard(start, end, clipIndex) {
  if (clipIndex === undefined) playSpan(start, end);
  else trigger("card_selected", { index: clipIndex, start, end });
  findElement(".viewport").scrollIntoView({ block: "nearest" }); // on a phone, the cards are below the video
}

function syncPlayhead() {
  if (!view.video_url) return;
  const time = video.currentTime + view.video_offset;
  if (time >= Math.min(view.end, stopTime)) video.pause();
  playheadTime = clamp(time, view.start, view.end);
  redraw();
}

/** Uses the frame's `mediaTime`, because `video.currentTime` is up to a frame ahead of the displayed image. */
function handleVideoFrame(_, { mediaTime }) {
  video.requestVideoFrameCallback(handleVideoFrame);
  if (video.paused || video.seeking) return;
  playheadTime = clamp(mediaTime + view.video_offset, view.start, view.end);
  if (playheadTime >= Math.min(view.end - 1 / view.fps, stopTime - SPAN_END_MARGIN_FRAMES / view.fps)) video.pause();
  redraw();
}

// Controls

function toggleSegments(start, end, isErased) {
  trigger("segments_toggled", { start, end, is_erased: isErased });
}

function sendCueEdit(edit) {
  trigger("cues_edited", { ...edit, take_index: viewSettings.take_index ?? 0 });
}

function setLag(lagSeconds, selectsShiftedTake) {
  viewSettings.lag_seconds = lagSeconds;
  takes.setLag(lagSeconds, selectsShiftedTake);
}

function showTake(take, index) {
  viewSettings.selected_take_index = index;
  if (take?.audio_url) viewSettings.take_index = index; // the original audio is never exported as a take
  timeline.spectrogram = take?.image_url && createElement("img", { src: ROOT_URL + take.image_url, onload: redraw });
  redraw();
}

function showOverlayStyle() {
  for (const button of shadowRoot.querySelectorAll("[data-layer]")) {
    button.ariaPressed = viewSettings.layers.includes(button.dataset.layer);
  }
  const { colors, endLabels } = intermediateMaps.scale ?? {
    colors: getHeatmapColors({ ...viewSettings, opacity: 1 }, sources.legendColor),
    endLabels: ["0", "1 · likely source"],
  };
  const stops = colors.filter((_, level) => level % 15 === 0).map(([red, green, blue, alpha]) => `rgb(${red} ${green} ${blue} / ${alpha / 255})`);
  player.style.setProperty("--color-scale", `linear-gradient(90deg, ${stops})`);
  shadowRoot.querySelectorAll(".heat-legend span").forEach((label, index) => (label.textContent = endLabels[index]));
  findElement(".map-label").textContent = viewSettings.layers.includes("heat") ? (intermediateMaps.scale?.title ?? "") : "";
  findElement(".flow-legend").hidden = !viewSettings.layers.includes("flow");
  redraw();
}

function toggleLayer(layer) {
  const { layers } = viewSettings;
  viewSettings.layers = layers.includes(layer) ? layers.filter((name) => name !== layer) : [...layers, layer];
  showOverlayStyle();
}

function setMuted(isMuted) {
  findElement(".mute").ariaPressed = isMuted;
  takes.setMuted(isMuted);
}

const toggleMute = () => setMuted(findElement(".mute").ariaPressed !== "true");

function toggleFullscreen() {
  if (document.fullscreenElement) document.exitFullscreen();
  else player.requestFullscreen();
}

const isSourceControl = ({ target }) => Boolean(target.closest(".source-names"));

function handleTransportKey(event) {
  if (isSourceControl(event)) return;
  const frameCount = FRAME_STEPS[event.key];
  if (!frameCount && event.key !== " ") return;
  event.preventDefault();
  if (frameCount) stepFrames(frameCount);
  else togglePlay();
}

// Layout

/** In the presenter view and in full screen, the video gets all the height that the controls leave. */
function fitToWindow() {
  const pageClasses = document.documentElement.classList;
  const isPresenting = pageClasses.contains("presenting");
  const isFullscreen = player.matches(":fullscreen");
  player.classList.toggle("fills-window", isFullscreen || isPresenting);
  player.classList.toggle("hides-controls", isPresenting && !pageClasses.contains("shows-controls"));
  const mainBounds = findElement(".main-area").getBoundingClientRect();
  const lowerRows = [...shadowRoot.querySelectorAll(".status, .downloads, .transport, .controls")];
  const heightBelow = Math.max(...lowerRows.map((row) => row.getBoundingClientRect().bottom)) - mainBounds.bottom;
  const heightAbove = mainBounds.top + (isFullscreen ? player.scrollTop : scrollY);
  const availableHeight = Math.max(innerHeight - heightAbove - heightBelow - 20, innerHeight / 3);
  player.style.setProperty("--available-height", `${Math.round(availableHeight)}px`);
}

function handleResize() {
  if (!host.clientWidth) {
    video.pause(); // another tab is open
    return;
  }
  sources.updateLayout();
  fitToWindow();
  redraw();
}

// Rendering a view

function showStatus(newView) {
  const { status, is_error: isError, progress, interpretation, method_label: methodLabel } = newView;
  findElement(".status p").textContent = status ?? "";
  findElement(".status").classList.toggle("error", Boolean(isError));
  findElement(".status").classList.toggle("busy", !isError && isBusy(newView));
  findElement(".interpretation").textContent = interpretation ?? "";
  findElement(".interpretation").hidden = !interpretation;
  findElement(".progress-bar").hidden = !isBusy(newView);
  findElement(".progress-bar").style.width = `${100 * Math.max(progress ?? 0, 0.02)}%`;
  findElement(".method-label").textContent = methodLabel ?? "";
}

function getEmptyText(newView) {
  if (isBusy(newView)) return "Looking";
  return newView.result_cards ? SETTINGS.emptyText : "What is found appears here";
}

function showResults(newView) {
  resultCards.show(newView.result_cards);
  segmentCards.show(newView.segment_cards);
  showPrediction(findElement(".prediction"), findElement(".bar-template"), newView.prediction);
  people.show(newView.people);
  const hasOtherPanel = Boolean(newView.prediction || newView.cluster_map || newView.sphere);
  findElement(".result-cards").hidden = SETTINGS.hasOverlayControls || hasOtherPanel;
  findElement(".result-cards").dataset.empty = getEmptyText(newView);
  takes.show(newView.takes, view.start - view.video_offset);
  cueEditor.show(newView);
  lagScores.show(newView.lag_scores);
  matchMatrix.show(newView.match_matrix);
  clusterMap.show(newView.cluster_map, newView.selected_tile?.index);
  showClusterRounds(findElement(".cluster-rounds"), newView.cluster_rounds);
  showCharts(findElement(".charts"), findElement(".chart-template"), newView.charts);
  player.classList.toggle("is-training", Boolean(newView.is_training));
  player.classList.toggle("has-cluster-map", Boolean(newView.cluster_map));
  sphere.show(newView.sphere);
  findElement(".source-toggle").hidden = SETTINGS.hasOverlayControls || !newView.overlay || Boolean(newView.sphere);
}

function showClipLayout() {
  chapterCards.show(view.chapter_cards);
  findElement(".chapter-overview").hidden = !view.similarity_image_url;
  if (view.similarity_image_url) findElement(".similarity-matrix img").src = ROOT_URL + view.similarity_image_url;
  player.classList.toggle("is-stacked", Boolean(view.is_stacked));
  findElement(".video-frame").hidden = !view.video_url;
  findElement(".video-frame").style.setProperty("--aspect", view.aspect_ratio);
  findElement(".transport").hidden = !hasDuration();
}

/** Load the view's video. A longer preview of the same clip keeps the playhead, and keeps playing. */
function loadVideo(previousView, isTraining) {
  const wasPlaying = !video.paused;
  const isPlayable = view.video_url && !isTraining;
  const isSameFile = view.video_url === previousView.video_url;
  const isSameClip = view.source_id === previousView.source_id && view.start === previousView.start && playheadTime <= view.end;
  if (!isPlayable) video.pause();
  else if (!isSameFile) video.src = ROOT_URL + view.video_url;
  if (view.video_url && !(isSameClip && isSameFile)) seekTo(isSameClip ? playheadTime : view.start);
  if (isPlayable && isSameClip && wasPlaying) startPlayback();
}

function renderView() {
  const entries = Object.entries(props.value ?? {});
  const newView = Object.fromEntries(entries.map(([key, json]) => [key, JSON.parse(json)]));
  if (newView.revision < revision) return;
  revision = newView.revision ?? 0;
  showStatus(newView);
  const firstFrameTime = Math.ceil(newView.start * newView.fps - 1e-6) / newView.fps;
  overlayFrames.setOverlay(newView.overlay, firstFrameTime);
  intermediateMaps.show(newView.intermediate_maps, firstFrameTime, isBusy(newView));

  // The previous clip stays while a job starts, so that a new prompt or method keeps the playhead.
  const previousView = view;
  const keepsClip = isBusy(newView) && !newView.video_url;
  view = keepsClip ? { ...previousView, tracks: undefined, sphere: undefined } : newView;
  timeline.view = view;
  sources.show(newView, isBusy(newView), view.source_id !== previousView.source_id);
  showClipLayout();
  showResults(newView);
  loadVideo(previousView, newView.is_training);

  // After a page load there is no previous revision, and the restored click must not start playback.
  const clickId = newView.selected_tile?.click_id;
  const isNewClick = previousView.revision && clickId && clickId !== previousView.selected_tile?.click_id;
  if (isNewClick && host.clientWidth) playSpan(...(newView.selected_tile.span ?? [view.start, Infinity]));
  downloads.show(newView.downloads);
  showOverlayStyle();
}

// Initialization

function bindVideo() {
  video.requestVideoFrameCallback(handleVideoFrame);
  video.onseeked = syncPlayhead;
  video.ontimeupdate = () => {
    if (document.hidden) syncPlayhead(); // a hidden page gets no frames, but must stop at the out point
  };
  for (const type of ["play", "pause", "emptied"]) {
    video.addEventListener(type, () => findElement(".play").classList.toggle("playing", !video.paused));
  }
}

function bindControls() {
  findElement(".play").onclick = togglePlay;
  findElement(".overlay").onclick = (event) => {
    if (sources.toggleRegionAt(event)) return;
    if (!view.sphere || video.paused) togglePlay(); // on a playing panorama, a click only steers the beam
  };
  findElement(".mute").onclick = toggleMute;
  findElement(".fullscreen-toggle").onclick = toggleFullscreen;
  findElement(".transport").onkeydown = handleTransportKey;
  findElement(".transport").onkeyup = (event) => {
    if (!isSourceControl(event)) event.preventDefault(); // or Space would also click the play button
  };
  findElement(".similarity-matrix").onclick = ({ offsetX, currentTarget }) =>
    seekTo(view.start + ((view.end - view.start) * offsetX) / currentTarget.clientWidth);
  for (const button of shadowRoot.querySelectorAll("[data-layer]")) {
    button.onclick = () => toggleLayer(button.dataset.layer);
  }
  for (const slider of shadowRoot.querySelectorAll(".overlay-only input")) {
    slider.value = viewSettings[slider.name];
    slider.oninput = () => {
      viewSettings[slider.name] = slider.valueAsNumber;
      showOverlayStyle();
    };
  }
}

function observeLayout() {
  new ResizeObserver(() => requestAnimationFrame(handleResize)).observe(player);
  addEventListener("resize", handleResize);
  // The theme is a class of the body, and the presenter view is a class of the root element.
  for (const target of [document.body, document.documentElement]) {
    new MutationObserver(handleResize).observe(target, { attributeFilter: ["class"] });
  }
}

host.viewSettings = viewSettings; // read by TabController.bind_export
host.video = video;
host.getPlayheadTime = () => playheadTime;
host.commands = {
  redraw,
  showOverlayStyle,
  setMuted,
  getOverlayFrame: (time) => overlayFrames.getFrame(time),
  togglePlay,
  stepFrames,
  toggleLayer,
  toggleMute,
  selectNextTake: () => takes.selectNextTake(),
  selectNextSource: () => sources.selectNextSource(),
  selectNextMap: () => intermediateMaps.selectNextMap(),
};
findElement(".downloads").id = `${SETTINGS.name}-files`;
for (const controls of shadowRoot.querySelectorAll(".overlay-only")) controls.hidden = !SETTINGS.hasOverlayControls;
player.classList.toggle("has-side-panel", !SETTINGS.hasOverlayControls);
bindVideo();
bindControls();
observeLayout();
watch("value", renderView);
return host;
