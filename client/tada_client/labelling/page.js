// The server holds the labels. A tab holds what it shows and its own steps, to undo and redo them.

import { $, element, loads, patientOf, picture, zoom } from "./pictures.js";

const KEYS = [..."1234567890"];
const QUEUES = ["suggested", "groups", "review", "audit", "labelled"];
const MOST_STEPS = 2000;
// An answer that comes sooner after its image is the second half of a double tap.
const LEAST_LOOK_MS = 500;

// A step has the `queue` and `images` that were shown, those `leftOut`, and its `changes` or `skip`.
const { tab, done, undone } = JSON.parse(sessionStorage.getItem(location.pathname)) ?? {
  tab: String(crypto.getRandomValues(new Uint32Array(1))),
  done: [],
  undone: [],
};
let show = { queue: "suggested" };
let view = null;
let leftOut = new Set();
let failed = new Set();
let guessShown = false;
let working = false;
let turn = Promise.resolve();
let looking = null;
let thumbnails = new Map();

const ids = (images) => images.map((image) => image.id);
const chosen = () => view.images.filter(({ id }) => !leftOut.has(id) && !failed.has(id));
const counted = (count, word) => `${count.toLocaleString("en")} ${word}${count === 1 ? "" : "s"}`;
const correcting = () => show.queue === "labelled";

// Drawing

// Thumbnails that stay on the page are not fetched again.
function drawWithThumbnails(drawing) {
  const earlier = thumbnails;
  thumbnails = new Map();
  drawing((place, image) => {
    const key = `${place} ${image.id}`;
    return thumbnails.set(key, earlier.get(key) ?? picture(image, "thumbnail")).get(key);
  });
}

function tile(image) {
  const frame = element("button", { className: "picture", title: image.name }, picture(image, "image"));
  if (view.images.length === 1) return Object.assign(frame, { onclick: () => zoom(image) });
  frame.onclick = () => {
    leftOut.delete(image.id) || leftOut.add(image.id);
    drawChoice();
  };
  const enlarge = element("button", { className: "enlarge", onclick: () => zoom(image) }, "Zoom");
  return element("figure", {}, frame, element("figcaption", {}, element("span", {}, image.patient ?? ""), enlarge));
}

function classRow({ name, place, labelled, examples }, thumbnail) {
  const answer = element(
    "button",
    { className: "answer", value: name, onclick: () => label(name) },
    element("kbd", {}, KEYS[place] ?? ""),
    element("span", {}, name),
    element("span", { className: "count", title: "Training images with this label" }, labelled),
  );
  const example = (image) =>
    element(
      "button",
      { className: "example", title: `An example of ${name}`, onclick: () => zoom(image) },
      thumbnail("example", image),
    );
  return element("div", {}, answer, ...examples.map(example));
}

function drawChoice() {
  const images = chosen();
  const typed = $("name").value.trim().toLowerCase();
  $("stage").querySelectorAll("figure .picture").forEach((frame, index) => {
    frame.ariaPressed = String(images.includes(view.images[index]));
  });
  for (const button of $("classes").querySelectorAll(".answer")) {
    const guesses = images.map((image) => new Map(image.guess).get(button.value) ?? 0);
    const guess = guessShown ? guesses.reduce((sum, one) => sum + one / images.length, 0) : 0;
    button.style.setProperty("--guess", `${100 * guess}%`);
    button.disabled = !images.length;
    button.ariaCurrent = String(images.length > 0 && images.every((image) => image.label === button.value));
    button.classList.toggle("unlike", !button.value.toLowerCase().includes(typed));
  }
  $("name").disabled = !images.length;
  $("skip").disabled = !view.images.length;
  $("remove").hidden = !images.length || !images.every((image) => image.label && image.removable);
  $("reveal").disabled = !images.some((image) => image.guess.length);
  $("reveal").ariaPressed = String(guessShown);
  $("question").textContent =
    view.images.length > 1 ? `What do these ${images.length} show?` : "What does this image show?";
}

function about() {
  if (view.audit?.drawn) {
    const { answered, drawn, patients, unused } = view.audit;
    const cost = unused ? `, nor on ${counted(unused, "earlier label")} of theirs` : "";
    return `${answered} of ${drawn} answered. No model trains on these ${patients} patients${cost}.`;
  }
  if (!view.images.length) return "";
  return {
    suggested: "The image whose label would teach the model most. Click it to zoom.",
    groups: "Images that look alike. Click any that does not belong, then choose a class for the rest.",
    review: "Flagged by the model, the least certain first.",
    labelled: "Choose another class to correct this label.",
  }[show.queue];
}

function nothingToShow() {
  if (!view.audit) {
    return {
      groups: "No group of similar unlabelled images is left.",
      review: "No unlabelled image that the model flagged is left.",
    }[show.queue] ?? "No unlabelled training image is left to show.";
  }
  const { drawn, tested, patients, most } = view.audit;
  if (drawn) return "That was the last image. Run `tada-client adapt`, and its report will say how often the model is right.";
  if (tested) return "This site has test labels of its own, so its report needs no audit sample.";
  if (!most) return `This site has unlabelled images of ${counted(patients, "patient")}, too few to set some aside for an audit.`;
  return (
    "How often is the model right here? Label a random sample, and the next report will say. " +
    `It comes from at most ${most} of the ${patients.toLocaleString("en")} patients with unlabelled images. ` +
    "From then on, no model trains on any image or label of those patients."
  );
}

function drawList(thumbnail) {
  const { count, page, pages, images } = view.found;
  const open = (image) => go({ ...show, images: [image.id] });
  const entry = (image) =>
    element(
      "button",
      { title: image.name, onclick: () => open(image) },
      thumbnail("found", image),
      element("b", {}, image.label),
      element("small", {}, image.set_aside ? "Set aside for the audit" : patientOf(image)),
      element("small", {}, image.name.split("/").at(-1)),
    );
  $("found").replaceChildren(...images.map(entry));
  const names = [...view.classes.map(({ name }) => name), ...view.slips.map(([typed]) => typed)];
  $("only").replaceChildren(new Option("Every class", ""), ...names.map((name) => new Option(name, name)));
  $("only").value = show.only ?? "";
  $("pages").textContent = `${counted(count, "image")} · page ${page + 1} of ${pages}`;
  $("previous").disabled = page === 0;
  $("next").disabled = page + 1 === pages;
}

function drawSlip() {
  $("slip").hidden = !view.slips.length;
  if (!view.slips.length) return;
  const [[typed, meant]] = view.slips;
  $("slip-text").textContent = `labels.csv has "${typed}", which is not a known class. Did you mean "${meant}"?`;
  $("slip-mend").textContent = `Change it to "${meant}"`;
  $("slip-keep").textContent = "It is a class of its own";
  $("slip-mend").onclick = () => queued(() => exchange({ settle: [typed, meant] }, show, leftOut));
  $("slip-keep").onclick = () => queued(() => exchange({ settle: [typed, typed] }, show, leftOut));
}

async function draw() {
  const single = view.images.length === 1 ? view.images[0] : null;
  $("site").textContent = view.site;
  $("progress").textContent =
    `${view.saved.toLocaleString("en")} saved in labels.csv · ${view.unlabelled.toLocaleString("en")} unlabelled`;
  for (const queue of QUEUES) {
    const count = queue === "labelled" ? view.labelled : view.waiting[queue];
    $(queue).ariaPressed = String(queue === show.queue);
    $(queue).lastElementChild.textContent = count ? count.toLocaleString("en") : "";
  }
  drawSlip();
  $("list").hidden = !view.found;
  document.querySelector("main").hidden = Boolean(view.found);
  $("about").textContent = about();
  $("empty").hidden = !($("stage").hidden = !view.images.length);
  $("empty-text").textContent = nothingToShow();
  $("plan").hidden = !view.audit?.most || view.audit.tested;
  $("unskip").hidden = !view.skipped || view.audit?.drawn === 0;
  $("unskip").textContent = `Show the ${counted(view.skipped, "skipped image")} again`;
  $("patient").textContent = single ? patientOf(single) : "";
  $("caption").textContent = single?.name ?? "";
  $("status").textContent = single?.label ? `Labelled ${single.label}` : single?.flag ? `Flagged: ${single.flag}` : "";
  $("skip-text").textContent = correcting() ? "Back to the list" : "Skip";
  $("compare").hidden = !view.nearest.length;
  drawWithThumbnails((thumbnail) => {
    const neighbour = (image) =>
      element(
        "button",
        { title: `${patientOf(image)} · ${image.name}`, onclick: () => zoom(image) },
        thumbnail("nearest", image),
        element("span", {}, image.label),
      );
    $("nearest").replaceChildren(...view.nearest.map(neighbour));
    $("classes").replaceChildren(...view.classes.map((entry) => classRow(entry, thumbnail)));
    if (view.found) drawList(thumbnail);
  });
  $("stage").className = single ? "" : "group";
  $("stage").replaceChildren(...view.images.map(tile));
  failed = new Set();
  drawChoice();
  await Promise.all([...$("stage").querySelectorAll("img")].map(watch));
  drawChoice();
}

async function watch(node, index) {
  if (await loads(node)) return;
  failed.add(view.images[index].id);
  node.parentElement.disabled = true;
  node.replaceWith(element("span", { className: "failed" }, "This image could not be loaded, so it cannot be labelled."));
}

function tell(verb, { changes, skip }) {
  const what = changes?.length > 1 || skip?.length > 1 ? ` for ${(changes ?? skip).length} images` : "";
  const answer = skip ? "skip" : changes[0].label ? `"${changes[0].label}"` : "no label";
  $("last").textContent = verb === "Saved" && skip ? "Skipped." : `${verb}: ${answer}${what}.`;
}

// Talking to the server

// Requests take turns. Answers count only once the images have been on screen for a moment.
function queued(work) {
  const mine = (turn = turn.then(async () => {
    $("problem").hidden = true;
    await work().catch(complain);
    $("undo").disabled = !done.length;
    $("redo").disabled = !undone.length;
    if (turn === mine) {
      working = false;
      looking = setTimeout(() => (document.body.ariaBusy = "false"), view?.images.length ? LEAST_LOOK_MS : 0);
    }
    sessionStorage.setItem(location.pathname, JSON.stringify({ tab, done: done.slice(-MOST_STEPS), undone }));
  }).catch(complain));
  clearTimeout(looking);
  working = true;
  document.body.ariaBusy = "true";
}

function complain(error) {
  $("problem").textContent = error.message;
  $("problem").hidden = false;
}

// Do `action`, then show `next`. Gives the server's answer, or nothing if the user called it off.
async function exchange(action, next, without = []) {
  const body = JSON.stringify({ ...action, tab, show: next });
  const response = await fetch("state", { method: "POST", body }).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("Not saved: this page's `tada-client label` has stopped. Start it again.");
  }
  const answer = await response.json();
  if (answer.new) {
    const mended = await askAboutNewClass(action, answer);
    return mended && exchange(mended, next, without);
  }
  if (answer.outdated) await exchange({}, { ...show, images: [] });
  if (!response.ok) throw Object.assign(new Error(answer.error), { outdated: answer.outdated });
  [view, show, leftOut] = [answer, next, new Set(without)];
  await draw();
  return answer;
}

async function askAboutNewClass(action, { new: name, meant }) {
  const dialog = $("new-class");
  $("new-class-text").textContent = `"${name}" is not a known class.${meant ? ` Did you mean "${meant}"?` : ""}`;
  $("use-meant").textContent = `Use "${meant}"`;
  $("use-meant").hidden = !meant;
  $("use-new").textContent = `Make "${name}" a new class`;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  if (dialog.returnValue === "new") return { ...action, unknown: "make" };
  if (dialog.returnValue === "meant") return { changes: action.changes.map((change) => ({ ...change, label: meant })) };
}

// Actions

const go = (next) => queued(() => exchange({}, next));

function answer(action) {
  if (document.body.ariaBusy === "true") return false;
  const step = { queue: show.queue, images: ids(view.images), leftOut: [...leftOut] };
  queued(async () => {
    const reply = await exchange(action, { ...show, images: [] });
    if (!reply) return;
    done.push({ ...step, ...(action.skip ? action : { changes: reply.made }) });
    undone.length = 0;
    tell("Saved", done.at(-1));
  });
  return true;
}

function label(name) {
  const changes = chosen().map((image) => ({ image: image.id, was: image.label, label: name }));
  if (!changes.length || !answer({ changes })) return;
  $("name").value = "";
  $("name").blur();
  drawChoice();
}

// A step whose labels somebody else has changed since is dropped, and their labels stay.
function move(from, to, verb, perform) {
  queued(async () => {
    const step = from.at(-1);
    if (!step) return;
    await perform(step).catch((error) => {
      if (error.outdated) from.pop();
      throw error;
    });
    to.push(from.pop());
    tell(verb, step);
  });
}

const reversed = ({ image, was, label }) => ({ image, was: label, label: was });

$("undo").onclick = () =>
  move(done, undone, "Undone", ({ queue, images, leftOut, changes, skip }) =>
    exchange({ changes: changes?.map(reversed), unknown: "restore", unskip: skip }, { ...show, queue, images }, leftOut),
  );
$("redo").onclick = () =>
  move(undone, done, "Redone", ({ queue, changes, skip }) =>
    exchange({ changes, unknown: "restore", skip }, { ...show, queue, images: [] }),
  );

for (const queue of QUEUES) $(queue).onclick = () => go({ ...show, queue, images: [] });
$("skip").onclick = () => (correcting() ? go({ ...show, images: [] }) : answer({ skip: ids(view.images) }));
$("remove").onclick = () => label("");
$("unskip").onclick = () => queued(() => exchange({ unskip: "all" }, show));
$("draw").onclick = () => working || queued(() => exchange({ draw: Number($("size").value) }, show));
$("previous").onclick = () => go({ ...show, page: view.found.page - 1 });
$("next").onclick = () => go({ ...show, page: view.found.page + 1 });
$("reveal").onclick = () => {
  guessShown = !guessShown;
  drawChoice();
};
$("name").oninput = drawChoice;
$("typed").onsubmit = (event) => {
  event.preventDefault();
  if ($("name").value.trim()) label($("name").value);
};
$("filter").onsubmit = (event) => event.preventDefault();
$("filter").oninput = () => {
  const filter = { search: $("search").value, only: $("only").value, disputed: $("disputed").checked };
  queued(async () => filter.search === $("search").value && exchange({}, { queue: "labelled", ...filter }));
};

// A clicked button gives up the focus, or Enter and the space bar would press it again.
document.onclick = (event) => event.detail && event.target.closest("button")?.blur();

// No letter is a command, so a diagnosis that is typed anywhere only ever goes into its box.
document.onkeydown = (event) => {
  if (!view || document.querySelector("dialog[open]")) return;
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.target === $("name") && (event.key === "Escape" || (event.key === "Backspace" && !$("name").value))) {
    $("name").value = "";
    $("name").blur();
    return drawChoice();
  }
  if (event.target.matches("input, select") || event.repeat || event.altKey) return;
  const key = event.key.toLowerCase();
  let target;
  if (event.ctrlKey || event.metaKey) {
    target = $({ z: event.shiftKey ? "redo" : "undo", y: "redo" }[key]);
  } else {
    // The key's place counts too, for layouts whose top row needs Shift to give digits.
    const digit = (!event.shiftKey && event.code.match(/^Digit(\d)$/)?.[1]) || key;
    if (!KEYS.includes(digit) && /^\p{L}$/u.test(key)) return $(view.found ? "search" : "name").focus();
    if (view.found) return;
    const index = view.classes.findIndex(({ place }) => KEYS[place] === digit);
    target = $("classes").querySelectorAll(".answer")[index];
    if (key === "arrowright" || (key === "escape" && correcting())) target = $("skip");
    if (key === " " && event.target === document.body) target = document.querySelector("#stage > .picture");
  }
  if (!target) return;
  event.preventDefault();
  target.click();
};

go(show);
