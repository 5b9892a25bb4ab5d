// The system's colour scheme, unless this browser has chosen the other.

export function restoreTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

export function toggleTheme() {
  if (localStorage.getItem("theme")) localStorage.removeItem("theme");
  else
    localStorage.setItem(
      "theme",
      matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark",
    );
  restoreTheme();
}
