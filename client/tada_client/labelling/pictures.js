// Pictures of the site's images, and the viewer that shows one at its full resolution.

export const $ = (id) => document.getElementById(id);

// Strings become text nodes, so class names and paths are never read as HTML.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const picture = (image, kind) =>
  element("img", { src: `${kind}/${image.id}`, alt: image.name, draggable: false });

export const loads = (node) => node.decode().then(() => true, () => false);

export const patientOf = (image) => (image.patient ? `Patient ${image.patient}` : "No patient id");

const LARGEST_SCALE = 16;
const STEP = 1.5;
const pane = $("zoom-pane");
const fingers = new Map();
let shown = null;
let scale = 1;

const fit = () =>
  Math.min(pane.clientWidth / shown.naturalWidth, pane.clientHeight / shown.naturalHeight);

export async function zoom(image) {
  const full = picture(image, "full");
  shown = null;
  $("zoom-title").textContent = [image.label, patientOf(image), image.name].filter(Boolean).join(" · ");
  $("zoom-scale").value = "Loading…";
  pane.replaceChildren(full);
  $("zoom").showModal();
  const loaded = await loads(full);
  if (!full.isConnected) return;
  if (!loaded) return void ($("zoom-scale").value = "It could not be loaded.");
  shown = full;
  resize(Math.max(1, fit()));
}

// The point of the image at (x, y) on the screen stays there.
function resize(wanted, x, y) {
  if (!shown) return;
  const frame = pane.getBoundingClientRect();
  x ??= frame.x + frame.width / 2;
  y ??= frame.y + frame.height / 2;
  const before = shown.getBoundingClientRect();
  const across = shown.style.width ? (x - before.x) / before.width : 0.5;
  const down = shown.style.width ? (y - before.y) / before.height : 0.5;
  scale = Math.min(Math.max(wanted, Math.min(1, fit())), Math.max(LARGEST_SCALE, fit()));
  shown.style.width = `${Math.floor(shown.naturalWidth * scale)}px`;
  const after = shown.getBoundingClientRect();
  pane.scrollBy(after.x + across * after.width - x, after.y + down * after.height - y);
  $("zoom-scale").value = `${Math.round(100 * scale)}% of ${shown.naturalWidth} × ${shown.naturalHeight}`;
}

$("zoom-in").onclick = () => resize(scale * STEP);
$("zoom-out").onclick = () => resize(scale / STEP);
$("zoom-fit").onclick = () => shown && resize(fit());
$("zoom-full").onclick = () => resize(1);
$("zoom").onkeydown = (event) => $({ "+": "zoom-in", "=": "zoom-in", "-": "zoom-out" }[event.key])?.click();

pane.onwheel = (event) => {
  event.preventDefault();
  resize(scale * STEP ** (-Math.max(-100, Math.min(100, event.deltaY)) / 200), event.x, event.y);
};
pane.onpointerdown = (event) => {
  pane.setPointerCapture(event.pointerId);
  fingers.set(event.pointerId, event);
};
pane.onlostpointercapture = (event) => fingers.delete(event.pointerId);
pane.onpointermove = (event) => {
  const before = fingers.get(event.pointerId);
  if (!before) return;
  fingers.set(event.pointerId, event);
  const other = [...fingers.values()].find((finger) => finger !== event);
  if (!other) return pane.scrollBy(before.x - event.x, before.y - event.y);
  const apart = (finger) => Math.hypot(finger.x - other.x, finger.y - other.y) || 1;
  resize((scale * apart(event)) / apart(before), other.x, other.y);
};
