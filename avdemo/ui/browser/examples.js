// The example buttons. Gradio supplies `element` and `trigger`.

element.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const index = Number(button.dataset.index);
  element.closest("#examples").selectedIndex = index;
  trigger("example_selected", { index });
  // On a phone, the examples are below the player.
  const visiblePlayer = [...document.querySelectorAll(".player-host")].find((host) => host.clientWidth);
  if (visiblePlayer?.getBoundingClientRect().top < 0) visiblePlayer.scrollIntoView({ block: "start" });
});
