"""The WCAG contrast of the visible text on a page, including the text in shadow trees."""

MIN_CONTRAST = 4.5

# Each element's background is composited with those of its ancestors. Text over video is not measured.
LOW_CONTRAST_SCRIPT = """(minContrast) => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const getParent = (element) => element.parentElement ?? element.getRootNode().host;
  const listAncestors = (element) => (element ? [...listAncestors(getParent(element)), element] : []);
  const listElements = (tree) =>
    [...tree.querySelectorAll("*")].flatMap((element) =>
      element.shadowRoot ? listElements(element.shadowRoot) : [element]);
  const paintLuminance = (color, alpha) => {
    Object.assign(context, { fillStyle: color, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    const [red, green, blue] = [...context.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const hasText = (element) =>
    [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && /\\w/.test(node.data));
  const failures = [];
  for (const element of listElements(document.body)) {
    const isVisible = element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
    const isExempt = element.closest(":disabled, .source-markers, [aria-hidden=true]");
    if (!isVisible || !hasText(element) || isExempt) continue;
    let background = paintLuminance("#fff", 1);
    let opacity = 1;
    for (const style of listAncestors(element).map((ancestor) => getComputedStyle(ancestor))) {
      opacity *= style.opacity;
      background = paintLuminance(style.backgroundColor, opacity);
    }
    const text = paintLuminance(getComputedStyle(element).color, opacity);
    const contrast = (Math.max(text, background) + 0.05) / (Math.min(text, background) + 0.05);
    if (contrast < minContrast) failures.push(`${element.textContent.trim()}: ${contrast.toFixed(2)}`);
  }
  return failures;
}"""
CANCEL_ANIMATIONS_SCRIPT = """() => {
  const trees = [document, ...[...document.querySelectorAll(".player-host")].map((host) => host.shadowRoot)];
  for (const animation of trees.flatMap((tree) => tree.getAnimations())) animation.cancel();
}"""


def find_low_contrast_text(page):
    """Return each text below MIN_CONTRAST, in the dark theme and then in the light one."""
    failures = []
    for is_dark in True, False:
        page.evaluate("isDark => document.body.classList.toggle('dark', isDark)", is_dark)
        page.evaluate(CANCEL_ANIMATIONS_SCRIPT)
        theme = "dark" if is_dark else "light"
        failures += [f"{theme}: {text}" for text in page.evaluate(LOW_CONTRAST_SCRIPT, MIN_CONTRAST)]
    return failures
