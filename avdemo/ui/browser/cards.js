// A list of cards, each of which plays its span. Their strings are set as text, never as markup.

class CardList {
  #cards = [];

  /** With `onErase`, each card also has an erase button. */
  constructor(container, template, onPlay, onErase) {
    Object.assign(this, { container, template, onPlay, onErase });
  }

  show(cards = []) {
    if (isDeepEqual(cards, this.#cards)) return; // rebuilding would reset the scroll position
    this.#cards = structuredClone(cards);
    const getEraseButtons = () => [...this.container.querySelectorAll(".erase-button")];
    const focusedIndex = getEraseButtons().indexOf(this.container.getRootNode().activeElement);
    this.container.replaceChildren(...this.#cards.map((card) => this.#createCard(card)));
    getEraseButtons()[focusedIndex]?.focus();
  }

  /** Highlight the cards whose span contains `time`. */
  highlightCards(time) {
    for (const [index, { span, clip_index: clipIndex }] of this.#cards.entries()) {
      const [start, end] = span;
      this.container.children[index].classList.toggle("current", clipIndex === undefined && start <= time && time < end);
    }
  }

  #createCard(card) {
    const node = cloneTemplate(this.template);
    node.querySelector("b").textContent = card.title;
    node.querySelector("small").textContent = card.badge;
    node.querySelector("q").textContent = card.text;
    const image = node.querySelector("img");
    if (card.image_url) image.src = ROOT_URL + card.image_url;
    else image.hidden = true;
    node.onclick = () => this.onPlay(...card.span, card.clip_index);
    if (this.onErase) this.#bindEraseButton(node, card);
    return node;
  }

  #bindEraseButton(node, { span, is_key: isKey, is_erased: isErased }) {
    node.classList.toggle("key-segment", isKey);
    const button = node.querySelector(".erase-button");
    button.ariaPressed = isErased;
    button.ariaLabel = `Erase the segment at ${formatTime(span[0])}`;
    button.onclick = (event) => {
      event.stopPropagation();
      this.onErase(...span, !isErased);
    };
  }
}
