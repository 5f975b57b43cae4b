// The score of each lag between video and audio, as a slider. Selecting a lag shifts the audio by it.

class LagScores {
  static KEY_STEP_SECONDS = { ArrowLeft: -0.04, ArrowRight: 0.04 };
  #lagScores;
  #selectedLag = 0;

  /** `onSelect` receives the lag in seconds, and whether the user selected it. */
  constructor(figure, onSelect) {
    this.figure = figure;
    this.onSelect = onSelect;
    this.plot = figure.querySelector("svg");
    this.plot.onclick = ({ clientX }) => {
      const { left, width } = this.plot.getBoundingClientRect();
      this.#selectLag(((2 * (clientX - left)) / width - 1) * this.#lagScores.max_lag, true);
    };
    this.plot.onkeydown = (event) => {
      const stepSeconds = LagScores.KEY_STEP_SECONDS[event.key];
      if (!stepSeconds) return;
      event.preventDefault();
      this.#selectLag(this.#selectedLag + stepSeconds, true);
    };
  }

  show(lagScores) {
    this.figure.hidden = !lagScores;
    if (isDeepEqual(lagScores, this.#lagScores)) return;
    this.#lagScores = structuredClone(lagScores);
    if (!lagScores) {
      this.onSelect(0, false);
      return;
    }
    const points = lagScores.scores.map(
      (score, index) => `${(100 * index) / (lagScores.scores.length - 1)},${29.5 - 29 * score}`,
    );
    this.plot.querySelector("path").setAttribute("d", `M0,30 L${points.join(" ")} 100,30 Z`);
    const [earlyLabel, , lateLabel] = this.figure.querySelectorAll("span");
    earlyLabel.textContent = `${lagScores.max_lag} s early`;
    lateLabel.textContent = `${lagScores.max_lag} s late`;
    this.#selectLag(lagScores.selected_lag, false);
  }

  #selectLag(lag, isSelectedByUser) {
    const maxLag = this.#lagScores.max_lag;
    this.#selectedLag = Math.round(100 * clamp(lag, -maxLag, maxLag)) / 100;
    const marker = this.plot.querySelector(".selection-marker");
    for (const attribute of ["x1", "x2"])
      marker.setAttribute(attribute, 50 + (50 * this.#selectedLag) / maxLag);
    marker.style.opacity = this.#selectedLag ? 1 : 0;
    Object.assign(this.plot, {
      ariaValueMin: -maxLag,
      ariaValueMax: maxLag,
      ariaValueNow: this.#selectedLag,
    });
    this.onSelect(this.#selectedLag, isSelectedByUser);
  }
}
