// The cluster map, its legend, and the overlap of the video and audio clusters after each training round.

/** Set the CSS variables of a cluster's `color`, given as #rrggbb, and of legible text on it. */
function setClusterColor(target, color) {
  const channels = color.match(/\w\w/g).map((hex) => parseInt(hex, 16));
  target.style.setProperty("--color", color);
  target.style.setProperty("--text-color", getTextColor(channels));
}

class ClusterMap {
  #clusterMap;
  #highlightedCluster;

  constructor(container, legend, onSelectTile) {
    this.container = container;
    this.legend = legend;
    this.onSelectTile = onSelectTile;
    this.grid = container.firstElementChild;
  }

  show(clusterMap, selectedIndex) {
    this.container.hidden = !clusterMap;
    this.legend.hidden = !clusterMap;
    if (!clusterMap) return;
    if (!isDeepEqual(clusterMap, this.#clusterMap)) {
      this.#clusterMap = structuredClone(clusterMap);
      this.#renderMap();
    }
    clusterMap.tiles.forEach((tile, position) => {
      this.grid.children[position].ariaPressed = tile.index === selectedIndex;
    });
  }

  #renderMap() {
    const { size, tiles, clusters } = this.#clusterMap;
    const [columnCount, rowCount] = size;
    this.grid.style.setProperty("--columns", columnCount);
    this.grid.style.setProperty("--rows", rowCount);
    this.grid.replaceChildren(...tiles.map((tile) => this.#createTile(tile)));
    this.legend.replaceChildren(...clusters.map((cluster, index) => this.#createLegendEntry(cluster, index)));
    this.#highlightCluster(undefined);
  }

  #createTile({ index, column, row, cluster, image_url: imageUrl, title }) {
    const { name, color } = this.#clusterMap.clusters[cluster];
    const label = `${title}: ${name}`;
    const tile = createElement(
      "button",
      { title: label, ariaLabel: label },
      createThumbnail(imageUrl),
      createElement("b", {}, cluster + 1),
    );
    tile.style.gridArea = `${row + 1} / ${column + 1}`;
    tile.onclick = () => this.onSelectTile(index);
    setClusterColor(tile, color);
    return tile;
  }

  #createLegendEntry({ name, color, count, tooltip }, index) {
    const children = [
      createElement("b", {}, index + 1),
      createElement("span", {}, name),
      createElement("small", {}, count),
    ];
    const entry = createElement("button", { title: tooltip }, ...children);
    entry.onclick = () => this.#highlightCluster(this.#highlightedCluster === index ? undefined : index);
    setClusterColor(entry, color);
    return entry;
  }

  /** Dim the tiles of every cluster but `clusterIndex`, or none if it is undefined. */
  #highlightCluster(clusterIndex) {
    this.#highlightedCluster = clusterIndex;
    [...this.legend.children].forEach((entry, index) => {
      entry.ariaPressed = index === clusterIndex;
    });
    this.#clusterMap.tiles.forEach(({ cluster }, position) => {
      this.grid.children[position].classList.toggle(
        "dimmed",
        clusterIndex !== undefined && cluster !== clusterIndex,
      );
    });
  }
}

function drawOverlapMatrix(canvas, overlap) {
  canvas.width = overlap.length;
  canvas.height = overlap.length;
  const context = canvas.getContext("2d");
  const maxCount = Math.max(...overlap.flat());
  for (const [row, counts] of overlap.entries()) {
    for (const [column, count] of counts.entries()) {
      const level = Math.round(255 * Math.sqrt(count / maxCount));
      context.fillStyle = count ? `rgb(${SETTINGS.palette[level]})` : "#18181b";
      context.fillRect(column, row, 1, 1);
    }
  }
}

/** Existing elements are reused, so that only a new round fades in. */
function showClusterRounds(figure, rounds = []) {
  figure.hidden = !rounds.length;
  const list = figure.querySelector("div");
  while (list.children.length > rounds.length) list.lastChild.remove();
  for (const [index, { overlap, agreement }] of rounds.entries()) {
    if (!list.children[index]) {
      list.append(
        createElement(
          "div",
          { style: `--order: ${index}` },
          createElement("canvas"),
          createElement("b"),
          createElement("small"),
        ),
      );
    }
    const [canvas, percentage, caption] = list.children[index].children;
    drawOverlapMatrix(canvas, overlap);
    percentage.textContent = `${Math.round(100 * agreement)}%`;
    caption.textContent = index ? `Round ${index}` : "Before";
  }
}
