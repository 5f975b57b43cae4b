// Emotion's people: a button for each, and a labelled box around each face. Both select that person.

class People {
  #people = [];
  #faceButtons = [];

  /** `onSelect` takes a person's name, or "" for the whole clip. */
  constructor(selector, faceLayer, onSelect) {
    Object.assign(this, { selector, faceLayer, onSelect });
  }

  show(people = []) {
    if (isDeepEqual(people, this.#people)) return;
    this.#people = people;
    const hasChoice = people.length > 1;
    const everyone = { name: "", title: "Whole clip", is_selected: !people.some((person) => person.is_selected) };
    const focusedIndex = [...this.selector.children].indexOf(this.selector.getRootNode().activeElement);
    this.selector.hidden = !hasChoice;
    this.selector.replaceChildren(...(hasChoice ? [everyone, ...people] : []).map((person) => this.#createButton(person)));
    this.selector.children[focusedIndex]?.focus();
    this.#faceButtons = people.map((person) => this.#createFaceButton(person, hasChoice));
    this.faceLayer.replaceChildren(...this.#faceButtons);
  }

  /** Move each box to its face in the segment that contains `time`. */
  showFaces(time) {
    for (const [index, { name, faces }] of this.#people.entries()) {
      const button = this.#faceButtons[index];
      const face = faces.find(([start, end]) => start <= time && (time < end || start === end));
      button.hidden = !face;
      if (!face) continue;
      const [, , [left, top, right, bottom], caption, color] = face;
      button.style.inset = [top, 1 - right, 1 - bottom, left].map((fraction) => `${100 * fraction}%`).join(" ");
      button.style.setProperty("--color", color);
      button.firstChild.textContent = this.#people.length > 1 ? [name, caption].filter(Boolean).join(": ") : caption;
    }
  }

  #createButton({ name, title, color, is_selected: isSelected }) {
    const button = createElement("button", { ariaPressed: isSelected, onclick: () => this.onSelect(name) }, title);
    if (color) button.prepend(createElement("i", { style: `background: ${color}` }));
    return button;
  }

  /** It repeats a button of the selector, so it is for the pointer only. */
  #createFaceButton({ name, is_selected: isSelected }, hasChoice) {
    const onclick = () => this.onSelect(isSelected ? "" : name);
    const properties = { ariaPressed: isSelected, tabIndex: -1, inert: !hasChoice, hidden: true, onclick };
    return createElement("button", properties, createElement("span"));
  }
}
