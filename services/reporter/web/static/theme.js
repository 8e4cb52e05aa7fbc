// This is no module, so that it runs before the first paint.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

addEventListener("DOMContentLoaded", () => {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => dispatchEvent(new Event("themechange"));
  system.addEventListener("change", announce);
  document.getElementById("theme")?.addEventListener("click", () => {
    const usual = system.matches ? "dark" : "light";
    const next = (document.documentElement.dataset.theme || usual) === "dark" ? "light" : "dark";
    // Going back to the system's theme follows the system again.
    localStorage.setItem("theme", document.documentElement.dataset.theme = next === usual ? "" : next);
    announce();
  });
});
