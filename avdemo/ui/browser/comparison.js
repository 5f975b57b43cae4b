// Plays a pinned result beside the tab's player, in step. Gradio supplies `element`, `props`, `watch` and `trigger`.

class Comparison {
  static SEEK_DRIFT_SECONDS = 0.2; // during playback, a smaller drift is corrected by the playback rate
  static PAUSED_DRIFT_SECONDS = 0.001;
  static SHARED_SETTINGS = ["layers", "opacity", "threshold", "intermediate_map"];
  static DIFFERENCE_COLORS = { pinned: [59, 130, 246], current: [249, 115, 22] };
  static DIFFERENCE_GAIN = 2; // a difference of half the scale is opaque
  #pinnedProps = { value: {} };
  #isActive = false;
  #showsDifference = false;

  constructor(current, barHost, pinnedHost) {
    this.current = current;
    this.leader = current;
    this.bar = barHost.attachShadow({ mode: "open" });
    this.pinnedRoot = pinnedHost.attachShadow({ mode: "open" });
    current.onredraw = (time) => this.#isActive && this.#handleRedraw(time);
  }

  /** `comparison` is the ComparisonView of ui/view.py, or undefined. */
  show(comparison) {
    if (!comparison && !this.#isActive) return;
    if (!this.pinned) this.#createPinnedPlayer();
    const wasActive = this.#isActive;
    this.#isActive = Boolean(comparison);
    for (const root of [this.bar, this.pinnedRoot]) root.querySelector(".comparison-part").hidden = !comparison;
    if (comparison) {
      this.bar.querySelectorAll(".caption").forEach((caption, index) => (caption.textContent = comparison.captions[index]));
      if (!isDeepEqual(comparison.view, this.#pinnedProps.value)) {
        this.#pinnedProps.value = comparison.view;
        this.renderPinned();
      }
    }
    this.bar.querySelector(".difference").hidden = !comparison?.view.overlay;
    if (wasActive === this.#isActive) return;
    this.leader = this.current;
    this.#selectAudibleSide(this.current);
    this.#setDifference(false);
    if (comparison) this.#followLeader();
    else this.pinned.video.pause();
  }

  #createPinnedPlayer() {
    this.bar.innerHTML = `<style>${SETTINGS.comparisonCss}</style>${SETTINGS.comparisonMarkup}`;
    this.pinnedRoot.innerHTML = `<style>${SETTINGS.comparisonCss}</style><div class="comparison-part"><div class="player-host"></div></div>`;
    const watchPinned = (_, render) => (this.renderPinned = render);
    this.pinned = createPlayer(this.pinnedRoot, this.#pinnedProps, watchPinned, () => {});
    this.pinned.shadowRoot.querySelector(".player").classList.add("is-pinned");
    this.pinned.onredraw = () => this.#showsDifference && this.current.commands.redraw();
    [this.pinned, this.current].forEach((side, index) => {
      for (const type of ["pointerdown", "keydown"]) side.addEventListener(type, () => (this.leader = side), true);
      for (const type of ["play", "pause", "seeking", "seeked", "timeupdate", "loadeddata"]) {
        side.video.addEventListener(type, () => this.#isActive && this.#followLeader());
      }
      this.bar.querySelectorAll(".listen")[index].onclick = () => this.#selectAudibleSide(side);
    });
    addEventListener("keydown", () => (this.leader = this.current), true); // the presenter's keys
    this.bar.querySelector(".difference").onclick = () => this.#setDifference(!this.#showsDifference);
    this.bar.querySelector(".close").onclick = () => trigger("comparison_closed");
    this.current.commands.toggleDifference = () => this.bar.querySelector(".difference:not([hidden])")?.click();
    this.current.commands.toggleAudibleSide = () => this.#isActive && this.bar.querySelector(".listen[aria-pressed=false]").click();
    this.current.commands.closeComparison = () => this.#isActive && (this.bar.querySelector(".close").click(), true);
  }

  #selectAudibleSide(audibleSide) {
    [this.pinned, this.current].forEach((side, index) => {
      side.commands.setMuted(side !== audibleSide);
      this.bar.querySelectorAll(".listen")[index].ariaPressed = side === audibleSide;
    });
  }

  #setDifference(showsDifference) {
    this.#showsDifference = showsDifference;
    this.bar.querySelector(".difference").ariaPressed = showsDifference;
    this.current.commands.redraw();
  }

  #followLeader() {
    const { video } = this.leader;
    const { video: follower } = this.leader === this.current ? this.pinned : this.current;
    video.playbackRate = 1;
    if (video.paused) follower.pause();
    else if (follower.paused) follower.play().catch(() => {}); // rejected if a pause interrupts it
    const drift = video.currentTime - follower.currentTime;
    const maxDrift = video.paused ? Comparison.PAUSED_DRIFT_SECONDS : Comparison.SEEK_DRIFT_SECONDS;
    if (follower.seeking) return;
    if (Math.abs(drift) > maxDrift) follower.currentTime = video.currentTime;
    else follower.playbackRate = 1 + clamp(2.5 * drift, -0.2, 0.2);
  }

  #handleRedraw(time) {
    const { viewSettings } = this.current;
    const changedNames = Comparison.SHARED_SETTINGS.filter((name) => !isDeepEqual(viewSettings[name], this.pinned.viewSettings[name]));
    for (const name of changedNames) this.pinned.viewSettings[name] = viewSettings[name];
    if (changedNames.length) this.pinned.commands.showOverlayStyle();
    if (this.#showsDifference) this.#drawDifference(time);
  }

  /** Replace the current overlay by the signed difference of the heatmaps, in the color of the higher side. */
  #drawDifference(time) {
    const frames = [this.pinned, this.current].map((side) => side.commands.getOverlayFrame(time));
    const context = resetCanvas(this.current.shadowRoot.querySelector(".overlay"));
    if (!frames.every(Boolean)) return;
    const [pinned, current] = frames.map((frame) => upsampleField(frame.heatmap));
    paintGrid(context, current.grid, (cell) => {
      const difference = current.values[cell] - pinned.values[cell];
      const color = Comparison.DIFFERENCE_COLORS[difference > 0 ? "current" : "pinned"];
      return [...color, Comparison.DIFFERENCE_GAIN * Math.abs(difference)];
    });
  }
}

let renderCurrent;
const currentPlayer = createPlayer(element, props, (_, render) => (renderCurrent = render), trigger);
const comparison = new Comparison(currentPlayer, element.querySelector(".comparison-bar-host"), element.querySelector(".pinned-host"));
let comparisonRevision = 0;

function renderPlayers() {
  renderCurrent();
  const { revision = "0", comparison: comparisonJson } = props.value ?? {};
  if (Number(revision) < comparisonRevision) return;
  comparisonRevision = Number(revision);
  comparison.show(comparisonJson && JSON.parse(comparisonJson));
}

watch("value", renderPlayers);
renderPlayers();
