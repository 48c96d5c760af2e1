import { drawCharts, redrawCharts } from "./charts.js";
import { keepLive } from "./live.js";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

// Switching back to the system's theme follows the system again.
function switchTheme() {
  const style = document.documentElement.style;
  style.colorScheme = style.colorScheme ? "" : systemIsDark.matches ? "light" : "dark";
  localStorage.setItem("theme", style.colorScheme);
  redrawCharts();
}

document.getElementById("theme").addEventListener("click", switchTheme);
systemIsDark.addEventListener("change", redrawCharts);
document.addEventListener("click", (event) => {
  const opener = event.target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
});
// A page that comes back from the browser's history must not hold an old question.
addEventListener("pagehide", () => document.querySelector("dialog[open]")?.close());

drawCharts();
keepLive(drawCharts);
