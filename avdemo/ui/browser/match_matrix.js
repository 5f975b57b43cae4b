// The audio-by-video probability matrix.

class MatchMatrix {
  #matrix;
  #sortKey = {}; // the `row` or `column` index by whose scores the other axis is sorted

  constructor(figure, onSelectPair) {
    this.figure = figure;
    this.onSelectPair = onSelectPair;
    this.grid = figure.querySelector("div");
  }

  show(matrix) {
    this.figure.hidden = !matrix;
    if (!matrix || isDeepEqual(matrix, this.#matrix)) return;
    if (!isDeepEqual(matrix.probabilities, this.#matrix?.probabilities)) this.#sortKey = {};
    this.#matrix = structuredClone(matrix);
    this.#renderGrid();
  }

  #renderGrid() {
    const { rows: audioHeaders, columns: videoHeaders, probabilities } = this.#matrix;
    const sortIndices = (items, getScore) =>
      [...items.keys()].sort((first, second) => getScore(second) - getScore(first));
    const rows = sortIndices(audioHeaders, (row) => probabilities[row][this.#sortKey.column] ?? 0);
    const columns = sortIndices(videoHeaders, (column) => probabilities[this.#sortKey.row]?.[column] ?? 0);
    const focusedKey = this.grid.querySelector(":focus")?.dataset.key;
    this.grid.style.setProperty("--columns", columns.length);
    this.grid.replaceChildren(
      createElement("span"),
      ...columns.map((column) =>
        this.#createHeader("column", column, videoHeaders[column], "sounds for the picture"),
      ),
      ...rows.flatMap((row) => [
        this.#createHeader("row", row, audioHeaders[row], "pictures for the sound"),
        ...columns.map((column) => this.#createCell(row, column)),
      ]),
    );
    this.grid.querySelector(`[data-key="${focusedKey}"]`)?.focus({ preventScroll: true });
  }

  #createHeader(axis, index, { title, image_url: imageUrl }, rankingText) {
    const isSortKey = this.#sortKey[axis] === index;
    const label = `Rank the ${rankingText} of ${title}`;
    const properties = { className: axis, title: label, ariaLabel: label, ariaPressed: isSortKey };
    const header = createElement(
      "button",
      properties,
      createThumbnail(imageUrl),
      createElement("span", {}, title),
    );
    header.dataset.key = `${axis}-${index}`;
    header.onclick = () => {
      this.#sortKey = isSortKey ? {} : { [axis]: index };
      this.#renderGrid();
    };
    return header;
  }

  #createCell(row, column) {
    const { rows, columns, probabilities, selected_pair: selectedPair } = this.#matrix;
    const audio = rows[row];
    const video = columns[column];
    const title = `The sound of ${audio.title} with the picture of ${video.title}`;
    const cell = createElement("button", { className: "cell", title });
    fillCell(cell, probabilities[row][column]);
    cell.dataset.key = `cell-${row}-${column}`;
    cell.classList.toggle("diagonal", audio.index === video.index);
    cell.ariaPressed = isDeepEqual(selectedPair, [audio.index, video.index]);
    cell.onclick = () => this.onSelectPair(audio.index, video.index);
    return cell;
  }
}
