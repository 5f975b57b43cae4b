// The download links of a tab's exports. Names and captions are set as text, never as markup.

class Downloads {
  #groups = [];

  constructor(container, defaultCaption) {
    Object.assign(this, { container, defaultCaption });
  }

  show(groups = []) {
    if (isDeepEqual(groups, this.#groups)) return;
    const hadLinks = this.container.querySelector("a");
    this.#groups = groups;
    this.container.replaceChildren(...groups.map((group) => this.#createGroup(group)));
    if (!hadLinks && groups.some(({ caption, files }) => files.length && !caption)) this.container.scrollIntoView({ block: "nearest" });
  }

  #createGroup({ caption, files }) {
    const links = files.map(({ name, url }) => createElement("a", { href: ROOT_URL + url, download: name }, name));
    return createElement("p", {}, createElement("span", {}, caption || `${this.defaultCaption}:`), ...links);
  }
}
