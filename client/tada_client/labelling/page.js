// The server holds all state. The page shows it, and sends one action at a time.

const KEYS = [..."1234567890"];
const $ = (id) => document.getElementById(id);

let state = null;
let inGroups = false;
let guessShown = false;

// Strings become text nodes, so class names and paths are never read as HTML.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const picture = (image) => element("img", { src: `image/${image.id}`, alt: image.name });
const shown = () => (inGroups ? state.group : state.suggested);
const busy = () => document.body.ariaBusy === "true";

function chosen() {
  const left = (index) => inGroups && $("stage").children[index].ariaPressed === "false";
  return shown().filter((_, index) => !left(index)).map((image) => image.id);
}

function toggle(image) {
  const button = element("button", { ariaPressed: "true", title: image.name }, picture(image));
  button.onclick = () => (button.ariaPressed = String(button.ariaPressed === "false"));
  return button;
}

function classButton({ name, labelled }, index) {
  const button = element(
    "button",
    { onclick: () => label(name), disabled: !shown().length },
    element("kbd", {}, KEYS[index] ?? ""),
    name,
    element("span", { className: "count" }, `${labelled} labelled`),
  );
  const guess = shown().reduce((sum, image) => sum + (image.guess[index] ?? 0), 0) / shown().length;
  if (guessShown && guess) button.style.setProperty("--guess", `${100 * guess}%`);
  return button;
}

function caption() {
  if (!inGroups) return shown()[0]?.name ?? "No unlabelled training image is left to show.";
  if (!shown().length) return "Every group of similar images has an answer in it.";
  return "Alike, and unlike the labelled images: perhaps a new class. Click any that does not belong.";
}

function drawControls() {
  $("classes").replaceChildren(...state.classes.map(classButton));
  $("reveal").ariaPressed = String(guessShown);
}

async function draw() {
  $("site").textContent = state.site;
  $("progress").textContent = `${state.saved} saved in labels.csv · ${state.unlabelled} unlabelled`;
  $("group-count").textContent = state.groups;
  $("show-single").ariaPressed = String(!inGroups);
  $("show-groups").ariaPressed = String(inGroups);
  $("question").textContent = inGroups ? "What do these images show?" : "What does this image show?";
  $("caption").textContent = caption();
  $("names").replaceChildren(...state.classes.map(({ name }) => new Option(name)));
  $("skip").disabled = $("name").disabled = !shown().length;
  $("undo").disabled = $("history").hidden = !state.recent.length;
  $("recent").replaceChildren(
    ...state.recent.map(({ image, text }) => element("figure", {}, picture(image), text)),
  );
  drawControls();
  $("stage").className = inGroups ? "group" : "";
  $("stage").replaceChildren(...shown().map(inGroups ? toggle : picture));
  await Promise.allSettled([...$("stage").querySelectorAll("img")].map((image) => image.decode()));
}

// Keys count only once the images are on screen, so that no image is labelled unseen.
async function exclusively(work) {
  document.body.ariaBusy = "true";
  $("problem").hidden = true;
  try {
    await work();
  } catch (error) {
    $("problem").textContent = error.message;
    $("problem").hidden = false;
  }
  document.body.ariaBusy = "false";
}

async function exchange(action) {
  const request = action && { method: "POST", body: JSON.stringify(action) };
  const response = await fetch("state", request).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("Not saved: this page's `tada-client label` has stopped. Start it again.");
  }
  const answer = await response.json();
  if (answer.meant) return askAboutNearMiss(action, answer);
  if (!response.ok) throw new Error(answer.error);
  state = answer;
  await draw();
}

async function askAboutNearMiss(action, { error, meant }) {
  const dialog = $("near-miss");
  $("near-miss-text").textContent = error;
  $("use-meant").textContent = `Use "${meant}"`;
  $("use-new").textContent = `Make "${action.label}" a new class`;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  if (dialog.returnValue === "meant") await exchange({ ...action, label: meant });
  if (dialog.returnValue === "new") await exchange({ ...action, confirmed: true });
}

function act(action) {
  if (!busy()) exclusively(() => exchange(action));
}

function label(name) {
  act({ do: "label", images: chosen(), label: name });
}

function show(groups) {
  if (busy()) return;
  inGroups = groups;
  exclusively(draw);
}

$("show-single").onclick = () => show(false);
$("show-groups").onclick = () => show(true);
$("skip").onclick = () => act({ do: "skip", images: shown().map((image) => image.id) });
$("undo").onclick = () => act({ do: "undo" });
$("reveal").onclick = () => {
  guessShown = !guessShown;
  drawControls();
};
$("typed").onsubmit = (event) => {
  event.preventDefault();
  const name = $("name").value;
  $("name").value = "";
  $("name").blur();
  label(name);
};

document.onkeydown = (event) => {
  if (event.target === $("name")) {
    if (event.key === "Escape") $("name").blur();
    return;
  }
  if (busy() || event.repeat || event.altKey) return;
  const key = event.key.toLowerCase();
  // The key's place counts too, for layouts whose top row needs Shift to give digits.
  const digit = KEYS.indexOf(event.code.match(/^Digit(\d)$/)?.[1] ?? key);
  const plain = { s: $("skip"), u: $("undo"), m: $("reveal"), n: $("name") };
  plain.g = $(inGroups ? "show-single" : "show-groups");
  const target =
    event.ctrlKey || event.metaKey ? key === "z" && $("undo") : ($("classes").children[digit] ?? plain[key]);
  if (!target) return;
  event.preventDefault();
  target === $("name") ? target.focus() : target.click();
};

exclusively(exchange);
