// A prediction: a title, a probability bar for each label, and notes. Rows are reused, so that bars animate.

function formatSignedChange(change) {
  if (!change) return "";
  return `${change > 0 ? "+" : "−"}${Math.abs(change)}`;
}

function showPrediction(panel, template, prediction) {
  panel.hidden = !prediction;
  if (!prediction) return;
  panel.querySelector("h3").textContent = prediction.title;
  panel.querySelector("p").textContent = prediction.notes.join("\n");
  const list = panel.querySelector(".bars");
  for (const [index, [label, color, probability, previousProbability]] of prediction.bars.entries()) {
    const row = list.children[index] ?? list.appendChild(cloneTemplate(template));
    const percent = 100 * probability;
    const previousPercent = 100 * (previousProbability ?? probability);
    row.style.cssText = `--color: ${color}; --width: ${percent}%; --previous-width: ${previousPercent}%`;
    row.querySelector("span").textContent = label;
    row.querySelector("output").textContent = `${Math.round(percent)}%`;
    row.querySelector("small").textContent = formatSignedChange(
      Math.round(percent) - Math.round(previousPercent),
    );
  }
}
