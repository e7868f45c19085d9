import { computed, effect, signal } from "@preact/signals";

export const THEMES = ["system", "light", "dark"] as const;
const KEY = "belljar.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemIsDark = signal(system.matches);
system.addEventListener("change", () => {
  systemIsDark.value = system.matches;
});

export const theme = signal(localStorage.getItem(KEY) ?? "system");
export const isDark = computed(() =>
  theme.value === "system" ? systemIsDark.value : theme.value === "dark",
);

effect(() => {
  localStorage.setItem(KEY, theme.value);
  document.documentElement.dataset.theme = isDark.value ? "dark" : "light";
});
