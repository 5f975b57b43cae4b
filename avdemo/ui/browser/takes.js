// Alternative audio for the video: a button for each take, and an audio element kept in sync with the video.

class Takes {
  static SEEK_DRIFT_SECONDS = 0.15; // a larger drift is corrected by seeking
  static RATE_DRIFT_SECONDS = 0.02; // a larger drift is corrected by the playback rate
  #takes = [];
  #selectedIndex = 0;
  #isMuted = false;
  #startTime = 0; // the video time at which a take starts
  #lag = 0; // seconds by which the shifted take is advanced

  constructor(list, audio, video, onSelect, onPlay) {
    this.list = list;
    this.audio = audio;
    this.video = video;
    this.onSelect = onSelect;
    this.onPlay = onPlay;
    for (const type of ["playing", "pause", "seeked", "waiting", "timeupdate"]) {
      video.addEventListener(type, () => this.#syncAudio());
    }
    audio.onloadedmetadata = () => this.#syncAudio();
  }

  get currentTake() {
    return this.#takes[this.#selectedIndex];
  }

  setMuted(isMuted) {
    this.#isMuted = isMuted;
    this.#syncAudio();
  }

  /** Set the shifted take's `lag` in seconds, and switch to that take if `selectsShiftedTake` is true. */
  setLag(lag, selectsShiftedTake) {
    this.#lag = lag;
    const index = this.#takes.findIndex((take) => take.is_shifted);
    if (index < 0) return;
    const button = this.list.children[index];
    button.textContent = `${Math.abs(lag).toFixed(2)} s ${lag < 0 ? "later" : "earlier"}`;
    button.hidden = !lag;
    this.#selectTake(selectsShiftedTake && lag ? index : 0);
  }

  selectNextTake() {
    if (!this.#takes.length) return;
    const index = (this.#selectedIndex + 1) % this.#takes.length;
    this.#selectTake(this.list.children[index].hidden ? 0 : index);
  }

  show(takes = [], startTime = 0) {
    this.#startTime = startTime;
    if (isDeepEqual(takes, this.#takes)) return;
    this.#takes = structuredClone(takes);
    const focusedIndex = [...this.list.children].indexOf(this.list.querySelector(":focus"));
    this.list.replaceChildren(
      ...takes.map(({ label, title }, index) =>
        createElement("button", { title, onclick: () => this.#handleClick(index) }, label),
      ),
    );
    this.list.children[focusedIndex]?.focus({ preventScroll: true });
    this.#selectTake(this.#selectedIndex < takes.length ? this.#selectedIndex : 0);
  }

  #handleClick(index) {
    this.#selectTake(index);
    if (this.currentTake.lag_curve) this.onPlay();
  }

  #selectTake(selectedIndex) {
    this.#selectedIndex = selectedIndex;
    [...this.list.children].forEach((button, index) => {
      button.ariaPressed = index === selectedIndex;
    });
    const audioUrl = this.currentTake?.audio_url;
    if (audioUrl && this.audio.getAttribute("src") !== ROOT_URL + audioUrl) this.audio.src = ROOT_URL + audioUrl;
    this.#syncAudio();
    this.onSelect(this.currentTake, selectedIndex);
  }

  /** The current take's lag at `time`, or undefined if it is not the video's own audio. */
  #getLag(time) {
    const { is_shifted: isShifted, lag_curve: points } = this.currentTake;
    if (!points) return isShifted ? this.#lag : undefined;
    const index = clamp(points.findLastIndex(([pointTime]) => pointTime <= time), 0, points.length - 2);
    const [[startTime, startLag], [endTime, endLag]] = points.slice(index);
    return startLag + ((endLag - startLag) * (time - startTime)) / (endTime - startTime);
  }

  #syncAudio() {
    const { audio, video } = this;
    const replacesAudio = Boolean(this.currentTake?.audio_url);
    video.muted = this.#isMuted || replacesAudio;
    audio.muted = this.#isMuted;
    if (!replacesAudio || video.paused || video.seeking || video.readyState < video.HAVE_FUTURE_DATA) {
      audio.pause();
      return;
    }
    if (!audio.readyState || audio.seeking) return;
    const lag = this.#getLag(video.currentTime);
    const targetTime = video.currentTime + (lag ?? -this.#startTime);
    if (lag !== undefined && (targetTime < 0 || targetTime > audio.duration)) {
      audio.pause();
      return;
    }
    const drift = targetTime - audio.currentTime;
    if (audio.ended && Math.abs(drift) < Takes.SEEK_DRIFT_SECONDS) return; // play() would restart it
    if (audio.paused || Math.abs(drift) > Takes.SEEK_DRIFT_SECONDS) audio.currentTime = targetTime;
    else
      audio.playbackRate = Math.abs(drift) > Takes.RATE_DRIFT_SECONDS ? 1 + clamp(2.5 * drift, -0.2, 0.2) : 1;
    audio.play().catch(() => {}); // rejected if a pause or another take interrupts it
  }
}
