// Asks again only once the last answer is drawn, so a slow viewer just sees fewer pictures.
const PAUSE_MS = 150;
const RETRY_MS = 2000;
const AVERAGE_SECONDS = 4;

const byId = (id) => document.getElementById(id);
const whole = (number) => Math.round(number).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const tiles = new Map();
const onScreen = new Set();
const observer = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) isIntersecting ? onScreen.add(target) : onScreen.delete(target);
});

class Tile {
  constructor(name) {
    this.element = byId("tile").content.firstElementChild.cloneNode(true);
    this.pictureNumber = 0;
    this.history = [];
    this.part("h2").textContent = this.part("h2").title = name;
    this.part("canvas").ariaLabel = `The latest picture of ${name}`;
    byId("tiles").append(this.element);
    observer.observe(this.element);
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  show(source, time) {
    this.history = [...this.history.filter((past) => past.time > time - AVERAGE_SECONDS), { time, ...source }];
    const [first] = this.history;
    const active = source.state === "up" || source.state === "reading";
    const [seconds, timed] = source.latency.map((total, at) => total - first.latency[at]);
    const rate = Math.max(0, source.frames - first.frames) / (time - first.time);
    const texts = {
      ".state": source.state === "ok" ? "done" : source.state,
      ".error": active ? "" : (source.error ?? ""),
      ".rate": active && time > first.time ? `${rate < 100 ? rate.toFixed(1) : whole(rate)} fps` : "–",
      ".latency": active && timed ? `${whole((1000 * seconds) / timed)} ms` : "–",
      ".frames": whole(source.frames),
      ".last-name": source.live ? "Dropped" : "Progress",
      ".last": source.live ? whole(source.dropped) : source.share ? `${Math.floor(100 * source.share)}%` : "–",
    };
    for (const [selector, text] of Object.entries(texts)) this.part(selector).textContent = text;
    this.element.dataset.state = source.state;
    Object.assign(this.part("progress"), { hidden: !source.share, value: source.share ?? 0 });
  }

  async draw([number, base64]) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const image = await createImageBitmap(new Blob([bytes], { type: "image/jpeg" }));
    const canvas = Object.assign(this.part("canvas"), { width: image.width, height: image.height, hidden: false });
    canvas.getContext("2d").drawImage(image, 0, 0);
    image.close();
    this.pictureNumber = number;
  }

  remove() {
    observer.unobserve(this.element);
    onScreen.delete(this.element);
    this.element.remove();
  }
}

function summary({ status, sources }) {
  if (!status) return "Starting";
  const cameras = sources.filter((source) => source.live);
  const up = cameras.filter((camera) => camera.state === "up");
  return [
    cameras.length && `${up.length} of ${counted(cameras.length, "camera")} up`,
    status.files && `${whole(status.files_done)} of ${counted(status.files, "file")} done`,
    counted(status.frames, "frame"),
  ].filter(Boolean).join(" · ");
}

async function refresh() {
  const watched = [...tiles].filter(([, tile]) => onScreen.has(tile.element));
  const body = JSON.stringify(Object.fromEntries(watched.map(([name, tile]) => [name, tile.pictureNumber])));
  // Not a relative address, which would inherit any password in the page's own, and fetch refuses those.
  const address = new URL("state", location.origin + location.pathname);
  const response = await fetch(address, { method: "POST", body, signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(await response.text());
  const state = await response.json();

  document.title = `${state.job} · lookonce`;
  byId("job").textContent = state.job;
  byId("summary").textContent = summary(state);
  const share = state.status?.share_done;
  Object.assign(byId("overall"), { hidden: share == null, value: share ?? 0 });
  const names = new Set(state.sources.map((source) => source.name));
  for (const [name, tile] of tiles) if (!names.has(name)) tiles.delete(name) && tile.remove();
  for (const source of state.sources) {
    if (!tiles.has(source.name)) tiles.set(source.name, new Tile(source.name));
    tiles.get(source.name).show(source, state.time);
  }
  await Promise.all(Object.entries(state.pictures).map(([name, picture]) => tiles.get(name)?.draw(picture)));
}

for (;;) {
  let pause = PAUSE_MS;
  try {
    if (!document.hidden) await refresh();
    document.body.classList.remove("offline");
  } catch (error) {
    document.body.classList.add("offline");
    byId("summary").textContent = error.name === "Error" ? error.message : "The job has ended, or can't be reached";
    pause = RETRY_MS;
  }
  await new Promise((resume) => setTimeout(resume, pause));
}
