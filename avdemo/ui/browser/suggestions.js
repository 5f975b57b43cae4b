// The clip card's suggestions, which fill and submit the open tab's text field. Gradio supplies `element`.

element.addEventListener("click", (event) => {
  const button = event.target.closest(".suggestions button");
  const input = [...document.querySelectorAll("#tasks .text-input input")].find((field) => field.offsetWidth);
  if (!button || !input) return;
  input.value = button.textContent;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  input.dispatchEvent(new KeyboardEvent("keypress", { key: "Enter", bubbles: true }));
});
