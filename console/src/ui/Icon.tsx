const circle = "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0";
const sheet = "M14 3H7a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2V8z";
const frame = "M5 4h14a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2z";

const PATHS = {
  jar: "M5 21v-9a7 7 0 0 1 14 0v9M2.5 21h19M12 5V2.5M9.5 12.5l2.5 2.25-2.5 2.25",
  home: "M4 10.5 12 4l8 6.5V20h-5.5v-6h-5v6H4z",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  bolt: "M13 3 5 13.5h6L10.5 21 19 10h-6.5z",
  list: "M9 6h11M9 12h11M9 18h11M4.5 6h.01M4.5 12h.01M4.5 18h.01",
  shield: "M12 3l7.5 3v5.5c0 4.5-3 8-7.5 9.5-4.5-1.5-7.5-5-7.5-9.5V6z",
  sliders:
    "M4 7h9M17 7h3M4 17h3M11 17h9M17 7a2 2 0 1 1-4 0 2 2 0 0 1 4 0M11 17a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
  chat: "M6 4h12a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-8l-6 4.5V6a2 2 0 0 1 2-2z",
  terminal: "M5 7l5 5-5 5M13 17h6",
  clock: `${circle}M12 7v5l3 2`,
  diff: "M12 4v9M7.5 8.5h9M7.5 19h9",
  folder: "M3 7a2 2 0 0 1 2-2h4l2 2.5h8a2 2 0 0 1 2 2V17a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2z",
  file: `${sheet}M14 3v5h5`,
  globe: `${circle}M3 12h18M12 3c-4.5 5-4.5 13 0 18 4.5-5 4.5-13 0-18`,
  window: `${frame}M3 9h18`,
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  box: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  plus: "M12 5v14M5 12h14",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6 6 18",
  send: "M12 19V5M6 11l6-6 6 6",
  play: "M7 5v14l12-7z",
  pause: "M8.5 5v14M15.5 5v14",
  stop: "M6.5 6.5h11v11h-11z",
  undo: "M8 4 3.5 8.5 8 13M3.5 8.5H14a5.75 5.75 0 0 1 0 11.5h-3",
  fork: "M7 8v8M17 9c0 4-10 2-10 7M9 6a2 2 0 1 1-4 0 2 2 0 0 1 4 0M9 18a2 2 0 1 1-4 0 2 2 0 0 1 4 0M19 7a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
  trash: "M4 7h16M9.5 7V4h5v3M6.5 7l1 13h9l1-13",
  download: "M12 4v11M7.5 10.5 12 15l4.5-4.5M5 20h14",
  upload: "M12 15V4M7.5 8.5 12 4l4.5 4.5M5 20h14",
  external: "M14 4h6v6M20 4l-9 9M18 14v6H4V6h6",
  reload: "M20 4v5h-5M19.5 9A8 8 0 1 0 20 13",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.5 15.5 20 20",
  bell: "M6 16v-5a6 6 0 0 1 12 0v5l1.5 2h-15zM10.5 21h3",
  key: "M12 15.5a4.25 4.25 0 1 1-8.5 0 4.25 4.25 0 0 1 8.5 0M11 12.5 19.5 4M16.5 7l3 3",
  alert: "M12 4l9.5 16h-19zM12 10v4.5M12 17.3h.01",
  info: `${circle}M12 11v5M12 8h.01`,
  chevron: "M9.5 6l6 6-6 6",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
